#pragma once

#include "kernel_cache/device.h"

namespace tsfuser {

// GPU number `index`, or the current one if that is negative. Null if there is no such GPU. If kernels cannot be
// compiled for it, this warns once and gives null, or throws under TSFUSER_STRICT.
Device* cudaDevice(c10::DeviceIndex index);

}  // namespace tsfuser
