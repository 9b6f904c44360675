#pragma once

// Eager rounds the result of every op on 16-bit floats. A kernel keeps such a result as a Float, which is faster and
// nearer to exact, but only while no use of it needs the rounded value. If one does, all its uses get that value, so
// that a comparison and the arithmetic which it protects agree.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// `value` with only the digits of `dtype`, in its own type.
TensorView* rounded(TensorView* value, DataType dtype);

// Marks the Float `value` as one that eager holds in `dtype`. It is `value` itself unless that is a 16-bit float.
TensorView* deferRounding(TensorView* value, DataType dtype);

// Carries out the deferred roundings that are needed, and bypasses the others. Call it when `fusion` is complete.
//
// A value that is stored in 16 bits needs its own rounding, since later code sees the stored one. If it has other uses,
// so does each value on its way that has several, as the two may meet: max(h) - h must not be negative. A value that is
// rounded in order to be used, as by a comparison, needs every rounding on its way too, so that it decides as in eager.
void resolveRoundings(Fusion& fusion);

// After resolveRoundings: the 16-bit type that eager holds the Float `value` in, if it is the result of such an op.
std::optional<DataType> roundedType(const TensorView& value);

// Makes every use of the Float `value` see it rounded to `dtype`.
void roundForAllUses(TensorView* value, DataType dtype);

}  // namespace tsfuser
