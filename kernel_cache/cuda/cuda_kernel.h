#pragma once

#include "kernel_cache/cuda/driver.h"
#include "kernel_cache/device.h"

namespace tsfuser {

// One GPU, in the context that PyTorch uses for it.
struct Gpu {
  const Driver& api;
  c10::DeviceIndex index;
  CUcontext context;

  // PyTorch's current stream on this GPU, for this thread.
  CUstream stream() const;
};

// Loads a cubin or PTX for good. This is safe while a CUDA graph is being captured.
std::shared_ptr<const CompiledKernel> loadCudaKernel(const Gpu& gpu, const DeviceProperties& properties,
                                                     const std::string& name, const std::string& binary);

}  // namespace tsfuser
