#pragma once

#include "kernel_cache/device.h"

namespace tsfuser {

// The two addresses lie equally far past a multiple of kMaxVectorBytes.
struct MemoryCopy {
  uint64_t to = 0;
  uint64_t from = 0;
  int64_t bytes = 0;
};

using MemoryCopies = c10::SmallVector<MemoryCopy, 8>;

// Copies several ranges of device memory with one launch.
class MemoryCopier {
 public:
  static constexpr size_t kCopiesPerLaunch = 16;

  explicit MemoryCopier(Device& device);

  // Queues the copies on the current stream.
  void copy(c10::ArrayRef<MemoryCopy> copies) const;

 private:
  std::shared_ptr<const CompiledKernel> kernel_;
  int64_t threads_;
  int64_t max_blocks_;
};

}  // namespace tsfuser
