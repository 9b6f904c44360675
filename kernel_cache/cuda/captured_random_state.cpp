#include "kernel_cache/cuda/captured_random_state.h"

namespace tsfuser {
namespace {

// Queues a copy of the seed, and of the offset after it, into new memory.
const int64_t* copyOnStream(const Driver& api, const RandomState& state, CUstream stream) {
  constexpr size_t kBytes = sizeof(int64_t);
  CUdeviceptr copy = 0;
  {
    // Memory from PyTorch's allocator would keep the graph's whole pool from being freed.
    const RelaxedCaptureScope relaxed(api);
    api.check(api.cuMemAlloc(&copy, 2 * kBytes), "making room for the generator's state");
  }
  api.check(api.cuMemcpyDtoDAsync(copy, reinterpret_cast<CUdeviceptr>(state.seed_pointer), kBytes, stream),
            "copying the generator's seed");
  api.check(api.cuMemcpyDtoDAsync(copy + kBytes, reinterpret_cast<CUdeviceptr>(state.offset_pointer), kBytes, stream),
            "copying the generator's offset");
  return reinterpret_cast<const int64_t*>(copy);
}

}  // namespace

RandomState CapturedRandomStates::ownCopy(const RandomState& shared) {
  CUstream stream = gpu_.stream();
  const std::optional<uint64_t> capture = gpu_.api.captureOf(stream);
  TSFUSER_ASSERT(capture, "the generator is being captured, and its stream is not");
  const std::lock_guard<std::mutex> lock(mutex_);
  const int64_t*& copy = copies_[{*capture, stream, shared.offset_pointer}];
  if (copy == nullptr) {
    copy = copyOnStream(gpu_.api, shared, stream);
  }
  return {shared.seed, shared.offset, copy, copy + 1};
}

}  // namespace tsfuser
