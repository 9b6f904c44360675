#pragma once

// The values of OpRow::on_integers. They serve the ops on Python's ints, and the ops on the 0-dim CPU tensors in which
// a trace holds sizes.

#include "jit_pass/builder/op_row.h"

namespace tsfuser::integer_rules {

// The first three take the `alpha` of the tensor overloads.
extern const IntegerRule kAdd, kSubtract, kSubtractReversed, kMultiply, kNegate, kAbs, kMin, kMax;
// The third takes a rounding mode.
extern const IntegerRule kFloorDivide, kTruncDivide, kDivideByMode, kRemainder;
extern const IntegerRule kEqual, kNotEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual;
// For bools.
extern const IntegerRule kNot, kAnd, kOr;
// For conversions and copies.
extern const IntegerRule kToBool, kSame;

}  // namespace tsfuser::integer_rules
