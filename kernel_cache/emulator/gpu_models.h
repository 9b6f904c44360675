#pragma once

#include "fuser/device_properties.h"
#include "kernel_cache/options.h"

namespace tsfuser {

// The GPU that the emulator poses as.
struct GpuModel {
  int architecture = 0;  // 90 for compute capability 9.0
  DeviceProperties properties;
  // The driver may say no to a cluster that `properties` allow: when it is asked, or only at the launch.
  int64_t largest_promised_cluster = 0;
  int64_t largest_placed_cluster = 0;
};

GpuModel gpuModel(const EmulatorOptions& options);

}  // namespace tsfuser
