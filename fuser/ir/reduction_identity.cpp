#include "fuser/ir/reduction_identity.h"

#include "fuser/error.h"

namespace tsfuser {

Number reductionIdentity(Op op, DataType dtype) {
  switch (op) {
    case Op::Add:
    case Op::Or:
      return convertNumber(int64_t{0}, dtype);
    case Op::Mul:
      return convertNumber(int64_t{1}, dtype);
    case Op::And:
      return convertNumber(int64_t{-1}, dtype);
    case Op::Max:
      return lowestValue(dtype);
    case Op::Min:
      return highestValue(dtype);
    default:
      throw UserError("a reduction combines with Add, Mul, Max, Min, And or Or");
  }
}

}  // namespace tsfuser
