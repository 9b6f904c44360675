#pragma once

#include <atomic>
#include <vector>

#include "kernel_cache/device.h"

namespace tsfuser {

// A device's properties. The largest cluster that they allow shrinks whenever the driver refuses to place one, as it
// may in a green context or a small partition of a GPU. Any number of threads may use this.
class DeviceLimits {
 public:
  explicit DeviceLimits(const DeviceProperties& initial);

  // The reference stays valid, and what it refers to never changes.
  const DeviceProperties& properties() const { return by_cluster_size_[max_cluster_size_ - 1]; }

  // Allows only clusters that are smaller than that of `shape` from now on, and throws ClusterRefused.
  [[noreturn]] void refuseCluster(const std::string& kernel_name, const LaunchShape& shape);

 private:
  std::vector<DeviceProperties> by_cluster_size_;
  std::atomic<int64_t> max_cluster_size_;
};

}  // namespace tsfuser
