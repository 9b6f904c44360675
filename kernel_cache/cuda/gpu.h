#pragma once

#include <c10/core/DeviceGuard.h>

#include "kernel_cache/cuda/driver.h"

namespace tsfuser {

// One GPU, as PyTorch uses it.
struct Gpu {
  const Driver& api;
  c10::DeviceIndex index;
  CUdevice device;
  CUcontext primary_context;

  // The context in which this thread's work is queued. That is the caller's green context, if one of this GPU is
  // current, since it shares the primary context's memory and kernels. Otherwise it is the primary context.
  CUcontext workContext() const;

  // PyTorch's current stream on this GPU, for this thread.
  CUstream stream() const;
};

// PyTorch's current GPU, for this thread.
inline c10::DeviceIndex currentDevice() {
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice().index();
}

// Makes `gpu` current for both the driver and PyTorch. It nearly always is already, and then this costs next to
// nothing.
class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu) : context_(gpu.api, gpu.workContext()) {
    if (currentDevice() != gpu.index) {
      device_.reset_device(c10::Device(c10::kCUDA, gpu.index));
    }
  }

 private:
  ContextScope context_;
  c10::OptionalDeviceGuard device_;
};

}  // namespace tsfuser
