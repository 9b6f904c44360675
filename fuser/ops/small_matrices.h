#pragma once

// Determinants and inverses by cofactors. The matrices lie along the last two axes, are square, and have a constant
// size from 1 to kLargestSmallMatrix. The results are Doubles, whatever the type of the matrices.

#include "fuser/ir/fusion.h"

namespace tsfuser {

constexpr int64_t kLargestSmallMatrix = 3;

TensorView* determinant(TensorView* matrices);
// Every element of a singular matrix's inverse is infinite or NaN.
TensorView* inverse(TensorView* matrices);

}  // namespace tsfuser
