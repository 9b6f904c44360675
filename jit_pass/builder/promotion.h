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
// Refuses two tensors that differ in dtype or shape. `both` names them in the reason.
void checkAlike(const Operand& a, const Operand& b, const char* both);

}  // namespace tsfuser
