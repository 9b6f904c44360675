#pragma once

#include "jit_pass/builder/operand.h"

namespace tsfuser {

// Throws unless the last two axes of `tensor` are equally long.
void checkSquare(const Operand& tensor);
// As torch.linalg.inv, but a singular matrix raises no error. Throws EndsGroup unless the matrices are small.
Operand inverted(const Operand& matrices);

}  // namespace tsfuser
