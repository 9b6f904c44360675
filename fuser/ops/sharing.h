#pragma once

#include "fuser/ir/fusion.h"

namespace tsfuser {

// An operand of an earlier library step that is computed just as `value` is, or else `value`. Kernels merge equal work
// by themselves, but each tensor that a library reads is stored, however many equal ones there are.
TensorView* sharedOperand(TensorView* value);

}  // namespace tsfuser
