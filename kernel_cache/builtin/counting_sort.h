#pragma once

#include "kernel_cache/device.h"

namespace tsfuser {

// Runs an IndexSort that need not be stable, in two launches.
class CountingSort {
 public:
  // The addresses of the sort's operand and results.
  struct Addresses {
    uint64_t keys = 0;
    uint64_t sorted = 0;
    uint64_t order = 0;
    uint64_t starts = 0;
  };

  explicit CountingSort(Device& device);

  // Queues the sort of `update_count` Int32 keys, each below `key_count`, on the current stream.
  void run(const Addresses& addresses, int64_t update_count, int64_t key_count) const;

 private:
  Device& device_;
  int64_t threads_;
  std::shared_ptr<const CompiledKernel> count_;
  std::shared_ptr<const CompiledKernel> place_;
};

}  // namespace tsfuser
