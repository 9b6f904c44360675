#pragma once

// The values of complex tensors, for the rows that take them.

#include "fuser/ops/term.h"
#include "jit_pass/builder/operand.h"

namespace tsfuser {

// The numbers that a complex tensor shows, with their two parts along a further last axis.
TensorView* pairsOf(const Operand& tensor);
// Such pairs, from parts that broadcast to `sizes`.
TensorView* pairUp(const Term& real, const Term& imaginary, const Indices& sizes);
// A fresh tensor of `pairs`. `strides` are dense, and count complex numbers.
Operand freshComplex(TensorView* pairs, const Indices& strides);

}  // namespace tsfuser
