#pragma once

// Private pools of PyTorch's caching allocator. The source of this header is the only file that includes PyTorch's CUDA
// headers, and include/crt is there for it.

#include <c10/core/Allocator.h>
#include <c10/util/FunctionRef.h>

#include "kernel_cache/cuda/gpu.h"

namespace tsfuser {

// Memory that is freed into a private pool stays reserved for that pool, whatever torch.cuda.empty_cache() does.
class AllocatorPool {
 public:
  // Whether the allocator in use has private pools. The cudaMallocAsync backend and users' own allocators do not.
  static bool isAvailable();
  static void onOutOfMemory(void (*handler)());

  explicit AllocatorPool(c10::DeviceIndex device);
  AllocatorPool(const AllocatorPool&) = delete;
  AllocatorPool& operator=(const AllocatorPool&) = delete;

  // Runs `work` with `stream` as PyTorch's current stream, and with this pool serving that stream's allocations.
  // `work` may capture the stream.
  void serve(CUstream stream, c10::function_ref<void()> work);
  int64_t reservedBytes() const;
  // Gives the memory back to the driver. No queued work may still use it, and the pool must not serve again.
  void release();

 private:
  const c10::DeviceIndex device_;
  const c10::MempoolId_t id_;
  bool is_held_ = false;  // whether the allocator counts this object among the pool's users
};

}  // namespace tsfuser
