#pragma once

// Eager's view ops on device tensors: each result has the sizes, strides and offset that eager gives it.

#include "jit_pass/builder/operand.h"

namespace tsfuser {

Operand aliased(const Operand& tensor);
// The elements must lie inside the tensor.
Operand narrowed(const Operand& tensor, int axis, const Index& start, const Index& length, const Index& step = 1);
Operand selected(const Operand& tensor, int axis, const Index& position);
Operand permuted(const Operand& tensor, const std::vector<int>& order);
Operand unsqueezed(const Operand& tensor, int axis);
// With leading axes up to `rank`, unless it has as many.
Operand withRankOf(Operand tensor, int rank);
// Without those of `axes` that have size 1.
Operand squeezed(const Operand& tensor, const std::vector<int>& axes);
Operand expanded(const Operand& tensor, const Indices& sizes);
// As Tensor.view. One of `sizes` may be -1. Throws UserError if the strides do not allow it.
Operand viewedAs(const Operand& tensor, const Indices& sizes);
// A fresh tensor with the same elements and these dense `strides`.
Operand copied(const Operand& tensor, const Indices& strides);
// As Tensor.reshape: a view if there is one, and otherwise a contiguous copy.
Operand reshaped(const Operand& tensor, const Indices& sizes);

// 0, 1, ... up to below `rank`.
std::vector<int> axesInOrder(int rank);

}  // namespace tsfuser
