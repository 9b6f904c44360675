#pragma once

#include "kernel_cache/cuda/gpu.h"
#include "kernel_cache/device_limits.h"

namespace tsfuser {

// Loads a cubin or PTX for good. This is safe while a CUDA graph is being captured. The kernel lowers `limits` if the
// driver refuses its clusters. Unless it `can_start_early`, every launch waits for the kernel ahead of it.
std::shared_ptr<const CompiledKernel> loadCudaKernel(const Gpu& gpu, DeviceLimits& limits, const std::string& name,
                                                     const std::string& binary, bool can_start_early);

}  // namespace tsfuser
