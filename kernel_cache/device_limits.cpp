#include "kernel_cache/device_limits.h"

#include "fuser/error.h"

namespace tsfuser {

DeviceLimits::DeviceLimits(const DeviceProperties& initial) : max_cluster_size_(initial.max_cluster_size) {
  for (int64_t size = 1; size <= initial.max_cluster_size; ++size) {
    by_cluster_size_.emplace_back(initial).max_cluster_size = size;
  }
}

void DeviceLimits::refuseCluster(const std::string& kernel_name, const LaunchShape& shape) {
  const int64_t refused = shape.clusterSize();
  TSFUSER_ASSERT(refused > 1, "{} has no clusters to refuse", kernel_name);
  int64_t allowed = max_cluster_size_;
  while (allowed >= refused && !max_cluster_size_.compare_exchange_weak(allowed, refused - 1)) {
  }
  throw ClusterRefused(
      fmt::format("the GPU cannot place the clusters of {} blocks that {} needs. The next call "
                  "compiles a kernel with smaller ones",
                  refused, kernel_name));
}

}  // namespace tsfuser
