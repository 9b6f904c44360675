#pragma once

#include "fuser/lower/kernel.h"

namespace tsfuser::codegen {

// The CUDA source of `kernel`, with its parameters and launch dimensions. Equal kernels give equal text.
// `least_blocks`, unless it is 0, is how many blocks must fit on a multiprocessor at once.
KernelSource generate(const lower::Kernel& kernel, const std::string& name, int64_t least_blocks = 0);

// "fused_" and the names of the costliest ops of `fusion`, for profilers.
std::string kernelName(const Fusion& fusion);

}  // namespace tsfuser::codegen
