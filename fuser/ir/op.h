#pragma once

#include <cstdint>

namespace tsfuser {

// The elementwise primitives. Each has a row in fuser/ops/primitive_table.cpp. Operands have one type
// unless a comment says otherwise, and only Copy, Cast, Detach and Where see 16-bit floats.
enum class Op : uint8_t {
  // The passes know these by name.
  Copy,
  Cast,
  Detach,  // a copy that no gradient passes
  Where,
  Add,
  Sub,
  Mul,
  Div,  // rounds integers towards zero
  Neg,
  Fma,
  Reciprocal,
  Max,  // passes NaN on
  Min,
  And,  // bitwise; logical on Bool
  Or,
  Equal,
  Resolve,  // (int64 value, int64 address): the value, plus the int64 at the address unless that is 0

  NotEqual,
  Less,
  LessEqual,
  SignBit,
  Xor,
  Not,
  ShiftLeft,
  ShiftRight,
  Gcd,
  OrderKey,  // an Int32 that sorts as the Float operand does, with NaN above all

  // These differ from Max and Min in where the gradient goes at a tie.
  ClampMin,
  ClampMax,
  Relu,

  Abs,
  Sign,
  CopySign,
  NextAfter,
  Floor,
  Ceil,
  Trunc,
  Round,  // ties go to even
  FloorDiv,
  Remainder,  // has the divisor's sign
  Fmod,       // has the dividend's sign

  Pow,
  WholePow,  // by repeated multiplication; the exponent is an Int32 constant from 2 to 31
  Sqrt,
  Rsqrt,
  NormSqrt,          // Sqrt, whose gradient at 0 is 0
  ReciprocalOrZero,  // 0 at 0
  Hypot,

  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sigmoid,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Atan2,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,

  Erf,
  Erfc,
  Erfinv,
  NormalCdf,
  Lgamma,
  Digamma,

  // (key, counter, block), all Int64: the two halves of the 128 bits that Philox4x32-10 gives for them.
  PhiloxLow,
  PhiloxHigh,
  // (bits, bits, Bool): one of the two normal values that Box-Muller makes. Int32 bits give a Float, Int64 a Double.
  BoxMuller,
};

}  // namespace tsfuser
