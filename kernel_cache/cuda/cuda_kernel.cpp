#include "kernel_cache/cuda/cuda_kernel.h"

#include <c10/util/ScopeExit.h>
#include <fmt/ranges.h>

// c10's CUDA headers need the compiler's crt/ folder, which torch's packages do not bring. This C interface does not.
#define USE_CUDA
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

namespace tsfuser {
namespace {

class CudaKernel final : public CompiledKernel {
 public:
  CudaKernel(const Gpu& gpu, const DeviceProperties& properties, std::string name, const std::string& binary)
      : gpu_(gpu), name_(std::move(name)) {
    const Driver& api = gpu.api;
    const ContextScope scope(api, gpu.context);
    // Loading allocates device memory, which would otherwise spoil a capture on any thread.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    api.check(api.cuThreadExchangeStreamCaptureMode(&mode), "relaxing the capture mode");
    const auto restorer = c10::make_scope_exit([&] { api.cuThreadExchangeStreamCaptureMode(&mode); });

    CUmodule module = nullptr;
    api.check(api.cuModuleLoadData(&module, binary.c_str()), "loading a kernel");
    api.check(api.cuModuleGetFunction(&function_, module, name_.c_str()), "finding a kernel in its module");
    registers_ = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS);
    local_bytes_ = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    // This only lifts the limit of 48 KiB. What a launch asks for decides its occupancy.
    const int dynamic_bytes =
        static_cast<int>(properties.max_shared_bytes_per_block) - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    api.check(api.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes),
              "allowing a kernel all of shared memory");
  }

  void launch(const LaunchShape& shape, const KernelArguments& arguments) const override {
    // The driver copies each parameter's own size from its address, which is the low bytes of its slot.
    thread_local std::vector<void*> parameters;
    parameters.resize(arguments.slots.size());
    for (size_t k = 0; k < parameters.size(); ++k) {
      parameters[k] = const_cast<uint64_t*>(&arguments.slots[k]);
    }
    const auto& [grid, block, cluster, shared_bytes] = shape;
    const Driver& api = gpu_.api;
    const ContextScope scope(api, gpu_.context);
    const CUresult result = cluster[0] * cluster[1] * cluster[2] == 1
                                ? api.cuLaunchKernel(function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                     shared_bytes, gpu_.stream(), parameters.data(), nullptr)
                                : launchClusters(shape, parameters.data());
    TSFUSER_THROW_UNLESS(
        std::runtime_error, result == CUDA_SUCCESS,
        "CUDA error: {}, when launching {} with grid {}, block {}, cluster {} and {} bytes of shared memory",
        api.describe(result), name_, grid, block, cluster, shared_bytes);
  }

  int registers() const override { return registers_; }
  int localBytes() const override { return local_bytes_; }

 private:
  int attribute(CUfunction_attribute which) const {
    int value = 0;
    gpu_.api.check(gpu_.api.cuFuncGetAttribute(&value, which, function_), "reading a kernel's attributes");
    return value;
  }

  CUresult launchClusters(const LaunchShape& shape, void** parameters) const {
    CUlaunchAttribute cluster{};
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {shape.cluster[0], shape.cluster[1], shape.cluster[2]};
    const CUlaunchConfig config{shape.grid[0],  shape.grid[1],      shape.grid[2], shape.block[0], shape.block[1],
                                shape.block[2], shape.shared_bytes, gpu_.stream(), &cluster,       1};
    return gpu_.api.cuLaunchKernelEx(&config, function_, parameters, nullptr);
  }

  const Gpu gpu_;
  const std::string name_;
  CUfunction function_ = nullptr;
  int registers_ = 0;
  int local_bytes_ = 0;
};

}  // namespace

CUstream Gpu::stream() const {
  void* stream = nullptr;
  TSFUSER_THROW_UNLESS(std::runtime_error, aoti_torch_get_current_cuda_stream(index, &stream) == AOTI_TORCH_SUCCESS,
                       "PyTorch has no current stream for cuda:{}", int{index});
  return static_cast<CUstream>(stream);
}

std::shared_ptr<const CompiledKernel> loadCudaKernel(const Gpu& gpu, const DeviceProperties& properties,
                                                     const std::string& name, const std::string& binary) {
  return std::make_shared<CudaKernel>(gpu, properties, name, binary);
}

}  // namespace tsfuser
