#include "kernel_cache/cuda/cuda_kernel.h"

#include <c10/util/ScopeExit.h>
#include <fmt/ranges.h>

#include "kernel_cache/c_locale.h"

namespace tsfuser {
namespace {

// A launch, as the driver wants it described.
class LaunchConfig {
 public:
  LaunchConfig(const LaunchShape& shape, CUstream stream, bool starts_early)
      : config_{shape.grid[0],  shape.grid[1],      shape.grid[2], shape.block[0],     shape.block[1],
                shape.block[2], shape.shared_bytes, stream,        attributes_.data(), 0} {
    if (shape.clusterSize() > 1) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {shape.cluster[0], shape.cluster[1], shape.cluster[2]};
    }
    if (starts_early) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  const CUlaunchConfig* config() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes_{};
  CUlaunchConfig config_;
};

class CudaKernel final : public CompiledKernel {
 public:
  CudaKernel(const Gpu& gpu, DeviceLimits& limits, std::string name, const std::string& binary, bool can_start_early)
      : gpu_(gpu), limits_(limits), name_(std::move(name)), can_start_early_(can_start_early) {
    const Driver& api = gpu.api;
    // The kernel must outlast any green context.
    const ContextScope scope(api, gpu.primary_context);
    const RelaxedCaptureScope relaxed(api);
    const CLocaleScope locale;  // PTX is text

    CUmodule module = nullptr;
    api.check(api.cuModuleLoadData(&module, binary.c_str()), "loading a kernel");
    auto unloader = c10::make_scope_exit([&] { api.cuModuleUnload(module); });
    api.check(api.cuModuleGetFunction(&function_, module, name_.c_str()), "finding a kernel in its module");
    registers_ = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS);
    local_bytes_ = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    // This only lifts the limit of 48 KiB. What a launch asks for decides its occupancy.
    const int dynamic_bytes = static_cast<int>(limits.properties().max_shared_bytes_per_block) -
                              attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    api.check(api.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes),
              "allowing a kernel all of shared memory");
    unloader.release();
  }

  void launch(const LaunchShape& shape, const KernelArguments& arguments) const override {
    // The driver copies each parameter's own size from its address, which is the low bytes of its slot. A struct
    // of several slots must therefore be the last parameter.
    thread_local std::vector<void*> parameters;
    parameters.resize(arguments.slots.size());
    for (size_t k = 0; k < parameters.size(); ++k) {
      parameters[k] = const_cast<uint64_t*>(&arguments.slots[k]);
    }
    const auto& [grid, block, cluster, shared_bytes, may_start_early] = shape;
    const Driver& api = gpu_.api;
    const ContextScope scope(api, gpu_.workContext());
    const bool has_clusters = shape.clusterSize() > 1;
    const bool starts_early = may_start_early && can_start_early_;
    const CUresult result = has_clusters || starts_early
                                ? api.cuLaunchKernelEx(LaunchConfig(shape, gpu_.stream(), starts_early).config(),
                                                       function_, parameters.data(), nullptr)
                                : api.cuLaunchKernel(function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                     shared_bytes, gpu_.stream(), parameters.data(), nullptr);
    if (result == CUDA_SUCCESS) {
      return;
    }
    if (has_clusters && isRefusalOfClusters(result)) {
      limits_.refuseCluster(name_, shape);
    }
    api.check(result, fmt::format("launching {} with grid {}, block {}, cluster {} and {} bytes of shared memory",
                                  name_, grid, block, cluster, shared_bytes)
                          .c_str());
  }

  void checkCluster(const LaunchShape& shape) const override {
    const Driver& api = gpu_.api;
    const ContextScope scope(api, gpu_.workContext());
    const RelaxedCaptureScope relaxed(api);
    int resident = 0;
    const CUresult result =
        api.cuOccupancyMaxActiveClusters(&resident, function_, LaunchConfig(shape, gpu_.stream(), false).config());
    // Any other error is no answer, and leaves the question to the launch.
    if (result == CUDA_SUCCESS ? resident == 0 : isRefusalOfClusters(result)) {
      limits_.refuseCluster(name_, shape);
    }
  }

  int registers() const override { return registers_; }
  int localBytes() const override { return local_bytes_; }

 private:
  static bool isRefusalOfClusters(CUresult result) {
    return result == CUDA_ERROR_INVALID_CLUSTER_SIZE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
           result == CUDA_ERROR_NOT_SUPPORTED;
  }

  int attribute(CUfunction_attribute which) const {
    int value = 0;
    gpu_.api.check(gpu_.api.cuFuncGetAttribute(&value, which, function_), "reading a kernel's attributes");
    return value;
  }

  const Gpu gpu_;
  DeviceLimits& limits_;
  const std::string name_;
  const bool can_start_early_;
  CUfunction function_ = nullptr;
  int registers_ = 0;
  int local_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const CompiledKernel> loadCudaKernel(const Gpu& gpu, DeviceLimits& limits, const std::string& name,
                                                     const std::string& binary, bool can_start_early) {
  return std::make_shared<CudaKernel>(gpu, limits, name, binary, can_start_early);
}

}  // namespace tsfuser
