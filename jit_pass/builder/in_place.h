#pragma once

#include "jit_pass/builder/call.h"

namespace tsfuser {

// Writes `value`, which broadcasts to argument 0 of `call`, to that tensor. Throws where eager refuses the write
// because the tensor overlaps itself, or overlaps another argument in part.
void writeFirstArgument(const Call& call, TensorView* value);

// In eager, a tensor that is overwritten with a `value` that does not depend on it still needs gradients, which are
// zero. This gives `value` with such a dependence on `tensor`.
TensorView* withZeroGradient(const Call& call, TensorView* value, const Operand& tensor);

// Writes the result of a row to argument 0, as the row's in-place form does, and returns that tensor.
Operand finishInPlace(const Call& call);

}  // namespace tsfuser
