#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "kernel_cache/cuda/gpu.h"
#include "kernel_cache/device.h"

namespace tsfuser {

// Gives each captured CUDA graph its own copy of the generator's seed and offset.
//
// PyTorch keeps the two in device memory and sets them before each replay. Some releases have one pair for all graphs.
// A backward pass draws its forward's random numbers again, and by then another graph may have been replayed. So a
// graph copies the pair before its first draw, and both passes read the copy.
class CapturedRandomStates {
 public:
  explicit CapturedRandomStates(const Gpu& gpu) : gpu_(gpu) {}

  // `shared`, pointing to the copy. The GPU's context is current, and its current stream is being captured.
  RandomState ownCopy(const RandomState& shared);

 private:
  const Gpu gpu_;
  std::mutex mutex_;
  // By capture, stream and generator: the streams of one capture run in no fixed order, so each has its own copy.
  // The 16 bytes are never freed, since any number of other graphs and autograd nodes may hold their address.
  std::map<std::tuple<uint64_t, CUstream, const int64_t*>, const int64_t*> copies_;
};

}  // namespace tsfuser
