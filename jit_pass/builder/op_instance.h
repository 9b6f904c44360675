#pragma once

#include <ATen/core/operator_name.h>

#include "jit_pass/builder/op_row.h"
#include "kernel_cache/definition.h"

namespace c10 {
struct FunctionSchema;
}  // namespace c10

namespace tsfuser {

// One use of an op in a program, as a front end describes it to the builder.
struct OpInstance {
  const OpEntry& entry;
  // Null for the few ops that have none, such as the one that makes a list.
  const c10::FunctionSchema* schema = nullptr;
  std::vector<c10::TypePtr> result_types;
  // Gives PyTorch's own implementation. It is called only for an op that runs on the host.
  std::function<HostFunction()> host_function;
};

// "aten::pow.Tensor_Scalar" as a name and an overload.
inline c10::OperatorName operatorName(const std::string& schema) {
  const size_t dot = schema.find('.');
  return {schema.substr(0, dot), dot == std::string::npos ? "" : schema.substr(dot + 1)};
}

}  // namespace tsfuser
