#pragma once

#include "kernel_cache/launch_log.h"
#include "kernel_cache/program/variant.h"

namespace tsfuser {

// A variant at exact sizes: output layouts, grids, and argument blocks that lack only addresses and scalars.
struct Plan {
  struct Launch {
    LaunchShape shape;
    int block = 0;  // where its parameters start in `words`; their reaches follow them
    bool is_empty = false;
  };

  std::shared_ptr<const Variant> variant;
  std::vector<c10::IValue> host_values;
  // The tape's slots, then the deciding integers, the observed integers, the span of each tensor argument, the sizes
  // and strides of each allocation and view, and the argument blocks.
  std::vector<int64_t> words;
  int integers = 0;
  int observed = 0;
  int spans = 0;
  int layouts = 0;
  c10::SmallVector<Launch, 2> launches;
  bool writes_overlapping_elements = false;

  // Whether the int arguments and the pinned ones are those that it was made for.
  bool takes(c10::ArrayRef<c10::IValue> arguments) const;
  // Whether the same arguments are taken by both.
  bool replaces(const Plan& other) const;

  LaunchRecord describeLaunch(size_t k) const;
};

// Null unless `arguments`, which have the variant's signature, meet its guards and pins. Fills `per_call`.
std::shared_ptr<const Plan> makePlan(const std::shared_ptr<const Variant>& variant,
                                     c10::ArrayRef<c10::IValue> arguments, HostValues& per_call);

// Allocates, launches, and appends the results.
Outcome runPlan(const Plan& plan, c10::ArrayRef<c10::IValue> arguments, const HostValues& per_call,
                c10::SmallVectorImpl<c10::IValue>& results);

}  // namespace tsfuser
