#pragma once

#include <cstdint>

namespace tsfuser {

constexpr int64_t kWarpSize = 32;
// A kernel that is launched while the one before it runs gets its blocks at half the usual rate. With more blocks than
// this, that can cost more than the early start saves.
constexpr int64_t kMostEarlyBlocks = 4096;

// What the schedulers need to know about a GPU. The defaults are an H100's.
struct DeviceProperties {
  int64_t multiprocessors = 132;
  int64_t max_threads_per_block = 1024;
  int64_t max_threads_per_multiprocessor = 2048;
  int64_t registers_per_multiprocessor = 65536;
  int64_t max_shared_bytes_per_block = 232448;
  int64_t max_cluster_size = 8;  // 1 on GPUs without clusters
  int64_t max_parameter_bytes = 32764;
  bool has_fast_doubles = true;  // at no less than a quarter of the rate of floats
  bool has_tf32 = true;          // and so tensor cores for bfloat16 too, beside those for float16
};

}  // namespace tsfuser
