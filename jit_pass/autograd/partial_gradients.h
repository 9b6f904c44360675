#pragma once

#include <vector>

#include "jit_pass/builder/symbolic_value.h"
#include "jit_pass/lifetimes.h"

namespace tsfuser {

// A group is one autograd node, so where it computes one of its `results` from another, autograd does not see that use.
// Makes a backward pass warn, once for this build, if it captures, retains or hooks the gradient of such a result.
void warnOfPartialGradients(Definition& definition, const std::vector<SymbolicValue>& results,
                            const Lifetimes& lifetimes);

}  // namespace tsfuser
