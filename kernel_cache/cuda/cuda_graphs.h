#pragma once

#include <mutex>
#include <thread>

#include "kernel_cache/cuda/allocator_pool.h"
#include "kernel_cache/graph_device.h"

namespace tsfuser {

// CUDA graphs on one GPU.
//
// They are captured through the driver. PyTorch's CUDAGraph would put the default generator into its capturing state,
// in which other threads cannot draw random numbers.
class CudaGraphs : public GraphDevice {
 public:
  explicit CudaGraphs(const Gpu& gpu) : gpu_(gpu) {}

  std::optional<uint64_t> streamForGraphs() override;
  std::unique_ptr<GraphArena> makeArena() override;
  void onOutOfMemory(void (*handler)()) override;

 private:
  class Arena;

  // A stream on which one arena at a time captures its graphs, and on which nothing ever runs.
  //
  // PyTorch keeps a cuBLAS workspace for each stream and thread, and a graph holds the address of the one that it was
  // captured with. So these workspaces lie in a pool that is never released: they stay reserved even if PyTorch drops
  // them, and only the graphs of the arena that has the stream use them.
  struct CaptureStream {
    explicit CaptureStream(const Gpu& gpu);

    CUstream handle = nullptr;
    AllocatorPool workspaces;
    std::thread::id taker;
  };

  std::unique_ptr<CaptureStream> takeStream();

  const Gpu gpu_;
  std::once_flag has_handler_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<CaptureStream>> idle_streams_;
};

}  // namespace tsfuser
