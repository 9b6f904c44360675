#include "kernel_cache/cuda/cuda_graphs.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <c10/util/Logging.h>

#include <algorithm>

#define USE_CUDA
#include <torch/csrc/stable/c/shim.h>

namespace tsfuser {
namespace {

using OwnedGraph = std::unique_ptr<CUgraph_st, decltype(&::cuGraphDestroy)>;

OwnedGraph captureOn(const Driver& api, CUstream stream, c10::function_ref<void()> work) {
  api.check(api.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "beginning a capture");
  CUgraph graph = nullptr;
  try {
    work();
  } catch (...) {
    // This ends the capture even if it has been spoilt.
    if (api.cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) {
      api.cuGraphDestroy(graph);
    }
    throw;
  }
  api.check(api.cuStreamEndCapture(stream, &graph), "ending a capture");
  return {graph, api.cuGraphDestroy};
}

// Makes PyTorch allocate this thread's workspaces for `stream`, which is current.
void allocateBlasWorkspaces(const Gpu& gpu, CUstream stream) {
  // A handle cannot be made during a capture.
  void* handle = nullptr;
  TSFUSER_THROW_UNLESS(std::runtime_error, torch_get_current_cuda_blas_handle(&handle) == AOTI_TORCH_SUCCESS,
                       "PyTorch has no cuBLAS handle for cuda:{}", int{gpu.index});
  // cuBLASLt may have a workspace of its own. A product with a bias asks for it, and is captured so as not to run.
  constexpr int64_t kSize = 16;
  const auto options = at::TensorOptions().device(c10::kCUDA, gpu.index).dtype(c10::kFloat);
  captureOn(gpu.api, stream, [&] {
    const at::Tensor matrix = at::empty({kSize, kSize}, options);
    at::addmm(at::empty({kSize}, options), matrix, matrix);
  });
}

class CudaGraph final : public DeviceGraph {
 public:
  CudaGraph(const Gpu& gpu, CUgraph graph) : gpu_(gpu) {
    gpu.api.check(gpu.api.cuGraphInstantiateWithFlags(&executable_, graph, 0), "instantiating a graph");
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  // The driver keeps a graph that is in flight until it has run.
  ~CudaGraph() override {
    // This thread may be in a capture of the user's. RelaxedCaptureScope would throw once CUDA has shut down.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (gpu_.api.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS) {
      gpu_.api.cuGraphExecDestroy(executable_);
      gpu_.api.cuThreadExchangeStreamCaptureMode(&mode);
    }
  }

  void launch() const override {
    const ContextScope scope(gpu_.api, gpu_.primary_context);
    gpu_.api.check(gpu_.api.cuGraphLaunch(executable_, gpu_.stream()), "launching a graph");
  }

 private:
  const Gpu gpu_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace

CudaGraphs::CaptureStream::CaptureStream(const Gpu& gpu) : workspaces(gpu.index) {
  // While a blocking stream is being captured, no thread may use the default stream.
  gpu.api.check(gpu.api.cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING), "making a stream for captures");
}

std::unique_ptr<CudaGraphs::CaptureStream> CudaGraphs::takeStream() {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (idle_streams_.empty()) {
    idle_streams_.push_back(std::make_unique<CaptureStream>(gpu_));
  }
  // One that this thread had before needs no new workspace.
  const auto chosen = std::find_if(idle_streams_.begin(), idle_streams_.end() - 1,
                                   [](const auto& idle) { return idle->taker == std::this_thread::get_id(); });
  std::unique_ptr<CaptureStream> stream = std::move(*chosen);
  idle_streams_.erase(chosen);
  stream->taker = std::this_thread::get_id();
  return stream;
}

class CudaGraphs::Arena final : public GraphArena {
 public:
  explicit Arena(CudaGraphs& owner) : owner_(owner), gpu_(owner.gpu_), pool_(gpu_.index) {
    const ContextScope scope(gpu_.api, gpu_.primary_context);
    const RelaxedCaptureScope relaxed(gpu_.api);
    stream_ = owner.takeStream();
    gpu_.api.check(gpu_.api.cuEventCreate(&last_use_, CU_EVENT_DISABLE_TIMING), "making an event");
  }

  ~Arena() override {
    try {
      const ContextScope scope(gpu_.api, gpu_.primary_context);
      const RelaxedCaptureScope relaxed(gpu_.api);
      gpu_.api.check(gpu_.api.cuEventSynchronize(last_use_), "waiting for a graph");
      gpu_.api.cuEventDestroy(last_use_);
      pool_.release();
      const std::lock_guard<std::mutex> lock(owner_.mutex_);
      owner_.idle_streams_.push_back(std::move(stream_));
    } catch (const std::exception& error) {
      // CUDA has shut down, or has failed for good.
      VLOG(1) << "tsfuser leaves an arena allocated: " << error.what();
    }
  }

  std::unique_ptr<DeviceGraph> capture(const std::function<void()>& work, bool has_library_steps) override {
    const GpuScope scope(gpu_);
    // The pools grow by cudaMalloc, which must not spoil a capture that the user has under way on another thread.
    const RelaxedCaptureScope relaxed(gpu_.api);
    CUstream stream = stream_->handle;
    if (has_library_steps) {
      stream_->workspaces.serve(stream, [&] { allocateBlasWorkspaces(gpu_, stream); });
    }
    OwnedGraph graph(nullptr, gpu_.api.cuGraphDestroy);
    pool_.serve(stream, [&] { graph = captureOn(gpu_.api, stream, work); });
    return std::make_unique<CudaGraph>(gpu_, graph.get());
  }

  // The stream itself cannot be waited for later, as its owner may destroy it.
  void noteUse() override {
    const ContextScope scope(gpu_.api, gpu_.primary_context);
    gpu_.api.check(gpu_.api.cuEventRecord(last_use_, gpu_.stream()), "recording an event");
  }

  int64_t bytes() const override { return pool_.reservedBytes() + stream_->workspaces.reservedBytes(); }

 private:
  CudaGraphs& owner_;
  const Gpu gpu_;
  AllocatorPool pool_;
  std::unique_ptr<CaptureStream> stream_;
  CUevent last_use_ = nullptr;
};

std::optional<uint64_t> CudaGraphs::streamForGraphs() {
  static const bool has_pools = AllocatorPool::isAvailable();
  const Driver& api = gpu_.api;
  // A graph runs in the context of its capture, and so would not keep to a green context's part of the GPU.
  if (!has_pools || gpu_.workContext() != gpu_.primary_context) {
    return std::nullopt;
  }
  const ContextScope scope(api, gpu_.primary_context);
  CUstream stream = gpu_.stream();
  if (api.captureOf(stream) || api.isInGreenContext(stream)) {
    return std::nullopt;
  }
  unsigned long long number = 0;
  api.check(api.cuStreamGetId(stream, &number), "asking for a stream's number");
  return number;
}

std::unique_ptr<GraphArena> CudaGraphs::makeArena() {
  return std::make_unique<Arena>(*this);
}

void CudaGraphs::onOutOfMemory(void (*handler)()) {
  std::call_once(has_handler_, AllocatorPool::onOutOfMemory, handler);
}

}  // namespace tsfuser
