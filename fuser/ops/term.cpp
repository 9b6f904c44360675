#include "fuser/ops/term.h"

#include <algorithm>
#include <array>

#include "fuser/ops/primitives.h"
#include "fuser/ops/promotion.h"

namespace tsfuser {

DataType Term::dtype() const {
  constexpr std::array kNumberTypes{DataType::Bool, DataType::Int64, DataType::Double};
  return isNumber() ? kNumberTypes.at(number_.index()) : tensor_->dtype();
}

TensorView* Term::tensor() const {
  return isNumber() ? constant(number_, dtype()) : tensor_;
}

DataType commonType(const Terms& terms) {
  std::vector<OperandType> types;
  for (const Term& term : terms) {
    const DataType dtype = term.dtype();
    types.push_back(term.isNumber() ? OperandType::ofScalar(dtype) : OperandType::ofTensor(dtype, term->rank()));
  }
  return computeType(resultType(types));
}

DataType commonFloatingType(const Terms& terms) {
  const DataType type = commonType(terms);
  return isFloating(type) ? type : DataType::Float;
}

Term convert(const Term& term, DataType dtype) {
  return term.isNumber() ? constant(convertNumber(term.number(), dtype), dtype) : cast(term, dtype);
}

Term indexValue(const Index& value, DataType dtype) {
  if (value.isConstant()) {
    return convert(value.constant(), dtype);
  }
  return cast(iota({}, [&](const Indices&) { return value; }), dtype);
}

Term applyBroadcasting(Op op, Tensors operands, DataType result_type) {
  int rank = 0;
  for (const TensorView* operand : operands) {
    rank = std::max(rank, operand->rank());
  }
  for (TensorView*& operand : operands) {
    if (operand->rank() != 0 && operand->rank() != rank) {
      std::vector<bool> new_axes(rank, false);
      std::fill_n(new_axes.begin(), rank - operand->rank(), true);
      operand = broadcast(operand, new_axes);
    }
  }
  return elementwise(op, operands, result_type);
}

Term applyIn(DataType dtype, Op op, const Terms& operands) {
  Tensors converted;
  for (const Term& operand : operands) {
    converted.push_back(convert(operand, dtype));
  }
  return applyBroadcasting(op, std::move(converted), dtype);
}

}  // namespace tsfuser
