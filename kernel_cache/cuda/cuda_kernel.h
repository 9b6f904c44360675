#pragma once

#include "kernel_cache/cuda/gpu.h"
#include "kernel_cache/device_limits.h"

namespace tsfuser {

// Loads a cubin or PTX for good. This is safe while a CUDA graph is being captured. The kernel lowers `limits` if the
// driver refuses its clusters. One that `starts_early` is launched before the kernel ahead of it has ended, and must
// itself wait for that, unless it has more than kMostEarlyBlocks blocks.
std::shared_ptr<const CompiledKernel> loadCudaKernel(const Gpu& gpu, DeviceLimits& limits, const std::string& name,
                                                     const std::string& binary, bool starts_early);

}  // namespace tsfuser
