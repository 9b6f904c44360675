#include "jit_pass/ops/causal_mask.h"

#include <ATen/ops/where.h>

#include <algorithm>
#include <unordered_set>

#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

// Attention with fewer products of a query's element with a key's is over before the host has had a look at its mask.
constexpr double kLeastTerms = 1 << 30;
// The most that PyTorch adds to a score that it hides.
constexpr double kHiddenScore = -65504;

// The symbols that `value` is computed from. None if it needs an input of the group too.
std::optional<std::unordered_set<Index>> symbolsBehind(TensorView* value) {
  std::unordered_set<Index> symbols;
  for (const TensorView* tensor : dependencyOrder({value})) {
    if (tensor->definition() == nullptr) {
      return std::nullopt;
    }
    const IndexMap& map = tensor->definition()->map;
    for (const Indices& list :
         {tensor->sizes(), map.parameters(), map.result().coordinates, Indices{map.result().predicate}}) {
      for (const Index& index : list) {
        forEachPart(index, [&](const Index& part) {
          if (part.node()->kind == IndexKind::Symbol) {
            symbols.insert(part);
          }
        });
      }
    }
  }
  return symbols;
}

// Whether `value` is the same in all calls in which `sizes` are.
bool followsFrom(TensorView* value, const Indices& sizes) {
  const auto is_a_size = [&](const Index& symbol) {
    return std::count(sizes.begin(), sizes.end(), symbol) != 0 ||
           std::any_of(sizes.begin(), sizes.end(), [&](const Index& size) {
             return !size.isConstant() && size.hint() == symbol.hint() && holds(equal(size, symbol));
           });
  };
  const std::optional<std::unordered_set<Index>> symbols = symbolsBehind(value);
  return symbols && std::all_of(symbols->begin(), symbols->end(), is_a_size);
}

}  // namespace

std::optional<CausalTest> CausalTest::of(const Call& call) {
  if (call.isNone(kMask) || call.flag(findArgument(call, "is_causal").value())) {
    return std::nullopt;
  }
  const Operand queries = call.tensor(0);
  const Operand mask = call.tensor(kMask);
  const auto terms =
      static_cast<double>(product(queries.sizes()).hint()) * static_cast<double>(queries.size(-2).hint());
  const bool is_worth_a_look = terms >= kLeastTerms && mask.rank() >= 2 && mask.size(-1).hint() == mask.size(-2).hint();
  return is_worth_a_look && followsFrom(mask.value(), queries.sizes()) ? std::optional(CausalTest()) : std::nullopt;
}

bool CausalTest::passes(const at::Tensor& queries, const at::Tensor& mask) const {
  const int64_t length = queries.size(-2);
  return mask.size(-2) == length && mask.size(-1) == length && findings_->find({queries}, {}, [&] {
    const at::Tensor is_visible = mask.new_ones({length, length}, c10::kBool).tril_();
    return at::where(is_visible, mask.eq(0), mask.le(kHiddenScore)).all().item<bool>();
  });
}

NamedValues asCausal(NamedValues arguments) {
  arguments["is_causal"] = true;
  return arguments;
}

}  // namespace tsfuser
