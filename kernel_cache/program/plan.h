#pragma once

#include <c10/util/CallOnce.h>

#include "kernel_cache/launch_log.h"
#include "kernel_cache/program.h"
#include "kernel_cache/program/variant.h"

namespace tsfuser {

class Replayer;

// A variant at exact sizes. It holds the layouts of the outputs, the grids, and each kernel's parameters, to which a
// call adds only addresses and scalars.
struct Plan {
  struct Launch {
    LaunchShape shape;
    // Where the kernel's parameters start in `words`. As many words follow them, with the number of bytes that the
    // kernel may access through each parameter that is a pointer.
    int block = 0;
    bool is_empty = false;
  };

  std::shared_ptr<const Variant> variant;
  std::vector<c10::IValue> host_values;
  // All the plan's integers, in one allocation. The tape's slots come first, and the other parts start as follows.
  std::vector<int64_t> words;
  int integers = 0;  // the values of Variant::deciding_integers
  int observed = 0;  // the values of Variant::observed
  int spans = 0;     // for each tensor argument, the bytes from its first element to the end of its last
  int layouts = 0;   // the sizes and strides of each allocation, and then of each view that is returned
  c10::SmallVector<Launch, 2> launches;
  bool writes_overlapping_elements = false;
  // Made at the first call that might be replayed.
  mutable std::shared_ptr<Replayer> replayer;
  mutable c10::once_flag has_replayer;

  // Whether the int arguments and the pinned ones are those that it was made for.
  bool takes(c10::ArrayRef<c10::IValue> arguments) const;
  // Whether `other`, which has the same key in the PlanCache, takes the same arguments and so is no longer needed.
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
