#pragma once

// A traced decoder spells out its causal mask, where its Python code would pass `is_causal`. With that flag, attention
// skips half of its work.

#include <memory>
#include <optional>

#include "jit_pass/builder/call.h"
#include "jit_pass/ops/bound_op.h"
#include "jit_pass/ops/findings.h"

namespace tsfuser {

// The place of the mask among attention's arguments, after the queries, the keys and the values.
constexpr size_t kMask = 3;

// Tells whether a mask hides just the later keys from each query. The mask follows from sizes alone, so one look at it
// serves all calls with those sizes.
class CausalTest {
 public:
  // None if the mask of this call of attention depends on anything else, or if a look would cost more than it saves.
  static std::optional<CausalTest> of(const Call& call);

  // `mask` holds the scores to add, and has no padding.
  bool passes(const at::Tensor& queries, const at::Tensor& mask) const;

 private:
  std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
};

// Attention's `arguments`, with `is_causal` set.
NamedValues asCausal(NamedValues arguments);

}  // namespace tsfuser
