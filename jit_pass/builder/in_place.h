#pragma once

#include "jit_pass/builder/call.h"

namespace tsfuser {

// Writes `value`, which broadcasts to argument 0 of `call`, to that tensor. Throws where eager refuses the write
// because the tensor overlaps itself, or overlaps another argument in part.
void writeFirstArgument(const Call& call, TensorView* value);

// `value`, which does not depend on `tensor`, made to need gradients if `tensor` does. They are zero, as in eager.
TensorView* withZeroGradient(const Call& call, TensorView* value, const Operand& tensor);

// Writes the result of a row to argument 0, as the row's in-place form does, and returns that tensor.
Operand finishInPlace(const Call& call);

}  // namespace tsfuser
