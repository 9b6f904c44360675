#pragma once

#include <cstdint>

namespace tsfuser {

// The elementwise primitives. Each has a row in fuser/ops/primitive_table.cpp.
enum class Op : uint8_t {
  // The passes know these by name.
  Copy,
  Cast,
  Detach,  // a copy that no gradient passes
  Where,
  Add,
  Sub,
  Mul,
  Div,
  Neg,
  Fma,
  Reciprocal,
  Max,  // passes NaN on
  Min,
  And,  // bitwise; logical on Bool
  Or,
  Equal,
  Resolve,  // (int64 value, int64 address): the value, plus the int64 at the address unless that is 0
};

}  // namespace tsfuser
