#pragma once

#include "jit_pass/builder/symbolic_value.h"

namespace torch::jit {
struct Node;
}

namespace tsfuser {

// The one result of `node`'s own operator, which the host runs at each call that needs it. Where the op is arithmetic
// on whole numbers, the result is an Index too, so that a size that is worked out from sizes stays symbolic.
SymbolicValue runHostOp(Definition& definition, const torch::jit::Node& node,
                        const std::vector<SymbolicValue>& arguments);

}  // namespace tsfuser
