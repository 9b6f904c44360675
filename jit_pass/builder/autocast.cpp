#include "jit_pass/builder/autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "jit_pass/builder/strides.h"

// ATen/autocast_mode.h declares this too, but brings all of ATen with it.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);  // NOLINT(readability-identifier-naming)
}

namespace tsfuser {
namespace {

bool isEligible(const SymbolicValue& argument) {
  if (!argument.isTensor() || !argument.usesDevice()) {
    return false;
  }
  const c10::ScalarType dtype = argument.operand().dtype();
  return c10::isFloatingType(dtype) && dtype != c10::kDouble;
}

c10::ScalarType castType(AutocastType type, c10::DeviceType device, const SymbolicValues& arguments) {
  const c10::ScalarType low = at::autocast::get_autocast_dtype(device);
  const auto is_wide = [&](const SymbolicValue& argument) {
    return isEligible(argument) && argument.operand().dtype() != low;
  };
  const bool stays_low = type == AutocastType::Widest && std::none_of(arguments.begin(), arguments.end(), is_wide);
  return type == AutocastType::Lower || stays_low ? low : c10::kFloat;
}

c10::DispatchKey autocastKey(c10::DeviceType device) {
  return device == c10::kCUDA ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastCPU;
}

}  // namespace

bool isAutocastOn(c10::DeviceType device) {
  return !c10::impl::tls_is_dispatch_key_excluded(autocastKey(device));
}

void applyAutocast(const OpInstance& op, c10::DeviceType device, SymbolicValues& arguments) {
  // Autocast leaves the in-place forms alone.
  if (!isAutocastOn(device) || op.entry.derived) {
    return;
  }
  const OpRow& row = *op.entry.row;
  const std::optional<c10::OperatorHandle> handle =
      c10::Dispatcher::singleton().findSchema(operatorName(row.autocast_as != nullptr ? row.autocast_as : row.schema));
  if (!handle || !handle->hasKernelForDispatchKey(autocastKey(device))) {
    return;
  }
  const c10::ScalarType dtype = castType(row.autocast_type, device, arguments);
  for (SymbolicValue& argument : arguments) {
    if (isEligible(argument) && argument.operand().dtype() != dtype) {
      const Operand tensor = argument.operand();
      argument = Operand::fresh(tensor.as(dtype), dtype, likeStrides(tensor));
    }
  }
}

}  // namespace tsfuser
