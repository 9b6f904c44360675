#include "jit_pass/builder/autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "jit_pass/builder/strides.h"

// ATen/autocast_mode.h declares this too, but brings all of ATen with it.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);  // NOLINT(readability-identifier-naming)
}

namespace tsfuser {
namespace {

// Autocast does not see these ops, but sees the one that each calls.
c10::OperatorName castOperator(const c10::OperatorName& name) {
  static const std::unordered_map<std::string, c10::OperatorName> callees = {
      {"aten::square", {"aten::pow", "Tensor_Scalar"}},
      {"aten::arccos", {"aten::acos", ""}},
      {"aten::arcsin", {"aten::asin", ""}},
      {"aten::arctan2", {"aten::atan2", ""}},
      {"aten::linalg_norm", {"aten::linalg_vector_norm", ""}},
      {"aten::special_erfinv", {"aten::erfinv", ""}},
      {"aten::special_expm1", {"aten::expm1", ""}},
      {"aten::special_log1p", {"aten::log1p", ""}},
      {"aten::special_logsumexp", {"aten::logsumexp", ""}},
      {"aten::special_softmax", {"aten::softmax", "int"}},
      {"aten::special_log_softmax", {"aten::log_softmax", "int"}},
  };
  const auto found = callees.find(name.name);
  return found == callees.end() ? name : found->second;
}

bool isEligible(const SymbolicValue& argument) {
  if (!argument.isTensor() || !argument.usesDevice()) {
    return false;
  }
  const c10::ScalarType dtype = argument.operand().dtype();
  return c10::isFloatingType(dtype) && dtype != c10::kDouble;
}

// Of the ops that fuse, a few run in the autocast type or in their widest argument's, and the rest in float32.
c10::ScalarType castType(const std::string& name, c10::DeviceType device, const std::vector<SymbolicValue>& arguments) {
  static const std::unordered_set<std::string> lowered = {"aten::prelu", "aten::linalg_vecdot"};
  static const std::unordered_set<std::string> widened = {"aten::addcdiv",   "aten::addcmul",    "aten::atan2",
                                                          "aten::cross",     "aten::dot",        "aten::vdot",
                                                          "aten::index_put", "aten::scatter_add"};
  const c10::ScalarType low = at::autocast::get_autocast_dtype(device);
  const auto is_wide = [&](const SymbolicValue& argument) {
    return isEligible(argument) && argument.operand().dtype() != low;
  };
  const bool stays_low = widened.count(name) != 0 && std::none_of(arguments.begin(), arguments.end(), is_wide);
  return lowered.count(name) != 0 || stays_low ? low : c10::kFloat;
}

c10::DispatchKey autocastKey(c10::DeviceType device) {
  return device == c10::kCUDA ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastCPU;
}

}  // namespace

bool isAutocastOn(c10::DeviceType device) {
  return !c10::impl::tls_is_dispatch_key_excluded(autocastKey(device));
}

void applyAutocast(const torch::jit::Node& node, c10::DeviceType device, std::vector<SymbolicValue>& arguments) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  if (!isAutocastOn(device) || schema == nullptr) {
    return;
  }
  const c10::OperatorName name = castOperator(schema->operator_name());
  const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
  if (!op || !op->hasKernelForDispatchKey(autocastKey(device))) {
    return;
  }
  const c10::ScalarType dtype = castType(name.name, device, arguments);
  for (SymbolicValue& argument : arguments) {
    if (isEligible(argument) && argument.operand().dtype() != dtype) {
      const Operand tensor = argument.operand();
      argument = Operand::fresh(tensor.as(dtype), dtype, likeStrides(tensor));
    }
  }
}

}  // namespace tsfuser
