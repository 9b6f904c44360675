#pragma once

#include "fuser/ir/fusion.h"

namespace tsfuser {

// Whether the two are computed in the same way from the same tensors. Long computations are taken to differ.
bool isSameValue(const TensorView* a, const TensorView* b);

// An operand of an earlier library step that is computed just as `value` is, or else `value`. Kernels merge equal work
// by themselves, but each tensor that a library reads is stored, however many equal ones there are.
TensorView* sharedOperand(TensorView* value);

}  // namespace tsfuser
