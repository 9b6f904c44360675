#include "kernel_cache/cuda/allocator_pool.h"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "kernel_cache/if_offered.h"

namespace tsfuser {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

// The allocator refuses to empty a pool while any graph is being captured. Such a pool is tried again with the next.
void emptyPool(c10::MempoolId_t pool) {
  static std::mutex mutex;
  static auto* const refused = new std::vector<c10::MempoolId_t>;
  std::vector<c10::MempoolId_t> pools{pool};
  {
    const std::lock_guard<std::mutex> lock(mutex);
    pools.insert(pools.end(), refused->begin(), refused->end());
    refused->clear();
  }
  for (const c10::MempoolId_t& each : pools) {
    try {
      caching::emptyCache(each);
    } catch (const c10::Error&) {
      const std::lock_guard<std::mutex> lock(mutex);
      refused->push_back(each);
    }
  }
}

}  // namespace

bool AllocatorPool::isAvailable() {
  return caching::name() == "native";
}

void AllocatorPool::onOutOfMemory(void (*handler)()) {
  // The allocator holds no lock while it calls an observer.
  caching::attachOutOfMemoryObserver([handler](auto&&... /*figures*/) { handler(); });
}

AllocatorPool::AllocatorPool(c10::DeviceIndex device) : device_(device), id_(at::cuda::graph_pool_handle()) {}

void AllocatorPool::serve(CUstream stream, c10::function_ref<void()> work) {
  const c10::cuda::CUDAStream previous = c10::cuda::getCurrentCUDAStream(device_);
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(stream, device_));
  const auto restorer = c10::make_scope_exit([&] { c10::cuda::setCurrentCUDAStream(previous); });

  bool has_served = false;
  caching::beginAllocateToPool(device_, id_, [&](cudaStream_t asking) {
    if (asking == stream) {
      has_served = true;
    }
    return asking == stream;
  });
  // Older releases take any pool that is serving as the sign of a capture.
  ifOffered(*caching::get(), [&](auto& all) -> decltype(all.markCaptureBegin(0)) { all.markCaptureBegin(device_); });
  const auto ender = c10::make_scope_exit([&] {
    ifOffered(*caching::get(), [&](auto& all) -> decltype(all.markCaptureEnd(0)) { all.markCaptureEnd(device_); });
    caching::endAllocateToPool(device_, id_);
    // Each beginning counts as one more user.
    if (std::exchange(is_held_, true)) {
      caching::releasePool(device_, id_);
    }
  });
  // The allocator passes a pool over if its cache is off, or if a pool of the user's comes first.
  caching::get()->allocate(1);
  TSFUSER_THROW_UNLESS(std::runtime_error, has_served, "PyTorch's allocator does not use a private pool here");
  work();
}

int64_t AllocatorPool::reservedBytes() const {
  int64_t bytes = 0;
  for (const auto& segment : caching::snapshot(id_).segments) {
    bytes += segment.owner_private_pool_id == id_ ? static_cast<int64_t>(segment.total_size) : 0;
  }
  return bytes;
}

void AllocatorPool::release() {
  if (std::exchange(is_held_, false)) {
    caching::releasePool(device_, id_);
    emptyPool(id_);
  }
}

}  // namespace tsfuser
