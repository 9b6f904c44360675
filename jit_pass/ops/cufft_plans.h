#pragma once

#include <c10/core/Device.h>

namespace tsfuser {

// A number that stays the same only while PyTorch's cache for this GPU keeps all the cuFFT plans that it has. cuFFT's
// kernels read tables that belong to a plan, so a capture of them is good for only that long.
uint64_t cufftPlansVersion(c10::DeviceIndex device);

}  // namespace tsfuser
