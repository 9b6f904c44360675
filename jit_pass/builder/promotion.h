#pragma once

// Eager's rules for the dtype and the shape of an elementwise result.

#include "jit_pass/builder/operand.h"

namespace tsfuser {

// As at::result_type: tensors with dimensions come first, then 0-dim tensors, then numbers.
c10::ScalarType resultType(const Operands& operands);
// The default dtype in place of Bool or an integer type, as for `sin` or true division.
c10::ScalarType floatingType(c10::ScalarType dtype);

// Throws UserError if the sizes do not broadcast.
Indices broadcastSizes(const Indices& a, const Indices& b);
Indices broadcastSizes(const Operands& operands);
// Whether two shapes are the same, guarded to stay so.
bool sameSizes(const Indices& a, const Indices& b);

// `value` with leading broadcast axes up to `rank`. A value of rank 0 is left so.
TensorView* alignRank(TensorView* value, int rank);
// `values` at one rank, ready for `elementwise`. Throws UserError if they do not broadcast.
Tensors aligned(const Tensors& values);
// The same, for each operand's `as(dtype)`.
Tensors alignedAs(const Operands& operands, c10::ScalarType dtype);

}  // namespace tsfuser
