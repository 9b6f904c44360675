#pragma once

#include "fuser/ir/tensor_view.h"

namespace tsfuser {

// The number of distinct elements along each axis of `tensor`: its size, or 1 for a broadcast.
Indices extentsOf(const TensorView& tensor);

// The sizes of the axes that the reduction `tensor` combines.
Indices reducedSizes(const TensorView& tensor);

// The coordinates in the operand of `view`, for which Expr::isView holds, of its element at `coordinates`.
Indices operandCoordinates(const Expr& view, const Indices& coordinates);

// The coordinates in the operand of `reduction`, from those of its result and those along its reduced axes.
Indices reducedCoordinates(const TensorView& reduction, const Indices& kept, const Indices& reduced);
// Whether a tensor of these sizes has no elements. The answer is guarded.
bool isEmpty(const Indices& sizes);

// The product of host expressions for the inputs at hand, as a number that cannot overflow.
double hintedProduct(const Indices& factors);

}  // namespace tsfuser
