#pragma once

#include "kernel_cache/device.h"
#include "kernel_cache/options.h"

namespace tsfuser {

// The device that runs CUDA source over CPU tensors. There is one for each choice of options. A launch returns when the
// kernel has ended, and throws if it fails an assertion or does what a GPU would not forgive.
Device& emulator(const EmulatorOptions& options = {});

}  // namespace tsfuser
