#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <string>
#include <vector>

namespace tsfuser {

// Arguments by the names that they have in a schema.
using NamedValues = std::map<std::string, c10::IValue>;

// An ATen op with all its arguments but some tensors, which are its operands.
class BoundOp {
 public:
  // Names that the schema lacks are passed over, and an argument that is not named has its default. Throws Unsupported
  // if this release of PyTorch has no such op, or has another argument with no default.
  BoundOp(const c10::OperatorName& name, const NamedValues& fixed, const std::vector<std::string>& operand_names);

  // A result that is no tensor is given as an undefined one.
  std::vector<at::Tensor> operator()(c10::ArrayRef<at::Tensor> operands) const;
  // The same, with each result as it is.
  std::vector<c10::IValue> boxed(c10::ArrayRef<at::Tensor> operands) const;

 private:
  c10::OperatorHandle op_;
  std::vector<c10::IValue> arguments_;
  std::vector<std::pair<size_t, size_t>> places_;  // of an operand among the arguments, and among the operands
};

}  // namespace tsfuser
