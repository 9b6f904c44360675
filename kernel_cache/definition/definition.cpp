// The device that a Definition runs on. Its inputs, host values and results are in definition/.

#include "kernel_cache/definition.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>

#include "fuser/error.h"
#include "kernel_cache/definition/state.h"
#include "kernel_cache/emulator/separate_memory.h"
#include "kernel_cache/host_tensor.h"
#include "kernel_cache/options.h"

namespace tsfuser {

Device* Definition::State::deviceOf(c10::Device place) const {
  Device* given = record.options.device;
  return given != nullptr && given->torchDevice() == place ? given : deviceFor(place);
}

Definition::Definition(c10::ArrayRef<c10::IValue> arguments, const SizePolicy& policy, BuildRecord& record)
    : state_(std::make_unique<State>(arguments, policy, record)) {
  state_->cpu_scalars_are_on_host = state_->deviceOf(c10::kCPU) == nullptr || options().emulator.host_scalars ||
                                    std::any_of(arguments.begin(), arguments.end(), [](const auto& value) {
                                      return isDefinedTensor(value) && !value.toTensor().is_cpu();
                                    });
  for (size_t k = 0; k < arguments.size() && !record.torch_device; ++k) {
    if (isDefinedTensor(arguments[k]) && !isHostTensor(k)) {
      record.torch_device = arguments[k].toTensor().device();
    }
  }
  if (options().emulator.separate_memory) {
    for (size_t k = 0; k < arguments.size(); ++k) {
      const bool is_emulated = isDefinedTensor(arguments[k]) && arguments[k].toTensor().is_cpu() && !isHostTensor(k);
      state_->stand_ins.push_back(is_emulated ? inSeparateMemory(arguments[k].toTensor()) : arguments[k]);
    }
    state_->arguments = state_->stand_ins;
  }
}

Definition::~Definition() = default;

Fusion& Definition::fusion() {
  return state_->record.fusion;
}

BuildRecord& Definition::record() {
  return state_->record;
}

bool Definition::pinIfSteady(const Index& size) {
  bool is_steady = true;
  forEachPart(size, [&](const Index& part) {
    is_steady = is_steady && (part.node()->kind != IndexKind::Symbol || state_->guessed_symbols.count(part) != 0);
  });
  return is_steady && holds(equal(size, size.hint()));
}

c10::ArrayRef<c10::IValue> Definition::arguments() const {
  return state_->arguments;
}

void Definition::useDevice(c10::Device device) {
  if (device.is_cpu()) {
    device = c10::kCPU;
  } else if (device.is_cuda() && !device.has_index()) {
    const auto current = [](std::vector<c10::IValue>& stack) {
      stack.emplace_back(c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice());
    };
    device = pin(hostCall(current, {})).toDevice();
  }
  BuildRecord& record = state_->record;
  record.torch_device = record.torch_device.value_or(device);
  TSFUSER_SUPPORT(device == *record.torch_device, "there are tensors on both {} and {}", record.torch_device->str(),
                  device.str());
  if (record.device == nullptr) {
    record.device = state_->deviceOf(device);
    TSFUSER_SUPPORT(record.device != nullptr, "tensors on {} are left to PyTorch{}", device.str(),
                    device.is_cpu() ? " unless TSFUSER_EMULATE=1" : "");
  }
}

bool Definition::isHostTensor(size_t k) const {
  if (!isDefinedTensor(state_->arguments[k])) {
    return false;
  }
  const at::Tensor& tensor = state_->arguments[k].toTensor();
  return isCpuScalar(tensor) && (state_->cpu_scalars_are_on_host || tensor.unsafeGetTensorImpl()->is_wrapped_number());
}

}  // namespace tsfuser
