#include "fuser/ops/promotion.h"

namespace tsfuser {
namespace {

using Kind = OperandType::Kind;

int categoryOf(DataType type) {
  return isFloating(type) ? 2 : isIntegral(type) ? 1 : 0;
}

DataType countedType(const OperandType& operand, DataType default_floating) {
  if (operand.kind != Kind::Scalar || operand.dtype == DataType::Bool) {
    return operand.dtype;
  }
  return isFloating(operand.dtype) ? default_floating : DataType::Int64;
}

}  // namespace

DataType resultType(const std::vector<OperandType>& operands, DataType default_floating) {
  DataType result = DataType::Bool;
  for (const Kind kind : {Kind::TensorWithAxes, Kind::ZeroDimTensor, Kind::Scalar}) {
    DataType widest = DataType::Bool;
    for (const OperandType& operand : operands) {
      if (operand.kind == kind) {
        widest = promoteTypes(widest, countedType(operand, default_floating));
      }
    }
    if (categoryOf(widest) > categoryOf(result)) {
      result = widest;
    }
  }
  return result;
}

}  // namespace tsfuser
