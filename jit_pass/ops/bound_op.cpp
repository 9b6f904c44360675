#include "jit_pass/ops/bound_op.h"

#include <algorithm>

#include "fuser/error.h"

namespace tsfuser {
namespace {

c10::OperatorHandle findOperator(const c10::OperatorName& name) {
  const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
  TSFUSER_SUPPORT(op.has_value(), "PyTorch has no {}", name.name);
  return *op;
}

}  // namespace

BoundOp::BoundOp(const c10::OperatorName& name, const NamedValues& fixed, const std::vector<std::string>& operand_names)
    : op_(findOperator(name)) {
  for (const c10::Argument& argument : op_.schema().arguments()) {
    const auto operand = std::find(operand_names.begin(), operand_names.end(), argument.name());
    if (operand != operand_names.end()) {
      places_.emplace_back(arguments_.size(), operand - operand_names.begin());
      arguments_.emplace_back();
    } else if (const auto value = fixed.find(argument.name()); value != fixed.end()) {
      arguments_.push_back(value->second);
    } else {
      TSFUSER_SUPPORT(argument.default_value().has_value(), "{} needs its argument {}", name.name, argument.name());
      arguments_.push_back(*argument.default_value());
    }
  }
}

std::vector<c10::IValue> BoundOp::boxed(c10::ArrayRef<at::Tensor> operands) const {
  std::vector<c10::IValue> stack = arguments_;
  for (const auto& [argument, operand] : places_) {
    stack[argument] = operands[operand];
  }
  op_.callBoxed(stack);
  return stack;
}

std::vector<at::Tensor> BoundOp::operator()(c10::ArrayRef<at::Tensor> operands) const {
  std::vector<at::Tensor> results;
  for (c10::IValue& result : boxed(operands)) {
    results.push_back(result.isTensor() ? std::move(result).toTensor() : at::Tensor());
  }
  return results;
}

}  // namespace tsfuser
