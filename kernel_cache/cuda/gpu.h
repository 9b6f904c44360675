#pragma once

#include <c10/core/Device.h>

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

}  // namespace tsfuser
