#include "kernel_cache/program/call_copy.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "kernel_cache/arguments/modes.h"
#include "kernel_cache/host_tensor.h"
#ifdef TSFUSER_WITH_CUDA
#include "kernel_cache/cuda/driver.h"
#endif

namespace tsfuser {
namespace {

// The same address, without a claim on the memory.
c10::Storage unowned(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(const_cast<void*>(storage.data()), storage.device())};
}

at::Tensor standInFor(const at::Tensor& tensor, bool is_readable) {
  const c10::InferenceMode mode(tensor.is_inference());  // a new tensor takes this flag from the mode
  at::Tensor copy;
  if (isCpuScalar(tensor)) {
    copy = tensor.detach().clone();
    copy.unsafeGetTensorImpl()->set_wrapped_number(tensor.unsafeGetTensorImpl()->is_wrapped_number());
  } else {
    copy = at::detail::make_tensor<c10::TensorImpl>(is_readable ? c10::Storage(tensor.storage()) : unowned(tensor),
                                                    tensor.key_set(), tensor.dtype());
    copy.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  }
  if (tensor.requires_grad()) {
    copy.set_requires_grad(true);
  }
  return copy;
}

}  // namespace

CallCopy::CallCopy(c10::ArrayRef<c10::IValue> arguments, const std::vector<int>& readable, c10::Device device)
    : arguments_(arguments.vec()), set_modes_(captureThreadModes()) {
  for (size_t k = 0; k < arguments_.size(); ++k) {
    c10::IValue& argument = arguments_[k];
    if (argument.isList()) {
      argument = argument.toList().copy();
    } else if (argument.isTensor() && argument.toTensor().defined()) {
      argument = standInFor(argument.toTensor(), std::count(readable.begin(), readable.end(), static_cast<int>(k)) > 0);
    }
  }
  if (device.is_cuda()) {
    current_gpu_ = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice();
  }
}

void CallCopy::lend(const std::function<void(c10::ArrayRef<c10::IValue>)>& action) const {
  set_modes_();
  const c10::OptionalDeviceGuard on_gpu(current_gpu_);
#ifdef TSFUSER_WITH_CUDA
  // A build allocates, which must not spoil a capture that the caller has begun since.
  std::optional<RelaxedCaptureScope> relaxed;
  if (current_gpu_) {
    relaxed.emplace(driver());
  }
#endif
  action(arguments_);
}

}  // namespace tsfuser
