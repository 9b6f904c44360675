#pragma once

#include "jit_pass/builder/op_instance.h"
#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser {

// The one result of PyTorch's own implementation of `op`, which the host runs at each call that needs it. Where the
// op's row has an IntegerRule and the arguments are whole numbers, the result is an Index too.
SymbolicValue runHostOp(Definition& definition, const OpInstance& op, const SymbolicValues& arguments);

}  // namespace tsfuser
