#include "kernel_cache/cuda/cuda_device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>

#include <atomic>
#include <limits>
#include <map>

#include "kernel_cache/cuda/captured_random_state.h"
#include "kernel_cache/cuda/cuda_graphs.h"
#include "kernel_cache/cuda/cuda_kernel.h"
#include "kernel_cache/cuda/nvrtc.h"
#include "kernel_cache/kernel_table.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

Gpu openGpu(c10::DeviceIndex index) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const Driver& api = driver();
  CUcontext context = nullptr;
  api.check(api.cuDevicePrimaryCtxRetain(&context, api.device(index)), "opening a device");
  return {api, index, api.device(index), context};
}

DeviceProperties readProperties(const Gpu& gpu, const NvrtcTarget& target) {
  const auto read = [&](CUdevice_attribute which) { return gpu.api.attribute(gpu.device, which); };
  DeviceProperties properties;
  properties.multiprocessors = read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties.max_threads_per_block = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  properties.max_threads_per_multiprocessor = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  properties.registers_per_multiprocessor = read(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  properties.max_shared_bytes_per_block = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // Eight blocks is the size that every whole GPU with clusters allows. Only for a given kernel and context can the
  // driver say more, so each kernel asks it: see DeviceLimits.
  properties.max_cluster_size = target.architecture >= 90 && read(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0 ? 8 : 1;
  const bool large_parameters = target.architecture >= 70 && std::min(nvrtcInfo().version, gpu.api.version()) >= 12010;
  properties.max_parameter_bytes = large_parameters ? 32764 : 4096;
  properties.has_fast_doubles = read(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) <= 4;
  properties.has_tf32 = target.architecture >= 80;
  return properties;
}

// CUDA calls this a programmatic dependent launch. Older drivers cannot capture one in a graph.
bool allowsEarlyStart(const Gpu& gpu, const NvrtcTarget& target) {
  return target.architecture >= 90 && gpu.api.version() >= 12030;
}

class CudaDevice final : public Device, public CudaGraphs {
 public:
  explicit CudaDevice(const Gpu& gpu)
      : CudaGraphs(gpu),
        gpu_(gpu),
        target_(nvrtcTarget(gpu_.api.architecture(gpu_.device))),
        limits_(readProperties(gpu_, target_)),
        allocator_(at::detail::getCUDAHooks().getCUDADeviceAllocator()),
        captured_random_states_(gpu_) {}

  const DeviceProperties& properties() const override { return limits_.properties(); }
  c10::Device torchDevice() const override { return {c10::kCUDA, gpu_.index}; }

  std::shared_ptr<const CompiledKernel> kernel(const std::string& name, const std::string& source) override {
    return kernels_.find(name, source, [&] {
      if (target_.ptx) {
        TORCH_WARN_ONCE("tsfuser: ", nvrtcInfo().path, " is older than the GPU, so the driver finishes each kernel ",
                        "from PTX, which is slower to load. TSFUSER_NVRTC names a newer libnvrtc.so.");
      }
      const std::string binary =
          binaryFor(nvrtcKey(source, target_), [&] { return compileWithNvrtc(source, target_); });
      return loadCudaKernel(gpu_, limits_, name, binary, allowsEarlyStart(gpu_, target_));
    });
  }

  at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) override {
    const GpuScope scope(gpu_);
    return at::detail::empty_strided_generic(sizes, strides, allocator_, c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                             dtype);
  }

  at::TensorBase tickets(int64_t count) override {
    const GpuScope scope(gpu_);
    CUstream stream = gpu_.stream();
    // A graph may be replayed on any stream, beside any other, so it needs counters of its own, from its own pool.
    // The per-thread stream's handle stands for many streams.
    if (gpu_.api.captureOf(stream) || stream == CU_STREAM_PER_THREAD) {
      return zeroedTickets(count, stream);
    }
    const std::lock_guard<std::mutex> lock(tickets_mutex_);
    at::TensorBase& kept = tickets_[{gpu_.api.currentContext(), stream}];
    if (!kept.defined() || kept.numel() < count) {
      constexpr int64_t kLeast = 128;
      kept = zeroedTickets(std::max(count, kept.defined() ? 2 * kept.numel() : kLeast), stream);
    }
    return kept;
  }

  RandomState drawRandomState(int64_t increment) override {
    // The generator asks whether the current device's stream is being captured.
    const GpuScope scope(gpu_);
    at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator(gpu_.index);
    const std::lock_guard<std::mutex> lock(generator.mutex());
    const at::PhiloxCudaState state = generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(increment);
    if (state.captured_) {
      return captured_random_states_.ownCopy(
          {0, static_cast<int64_t>(state.offset_intragraph_), state.seed_.ptr, state.offset_.ptr});
    }
    return {static_cast<int64_t>(state.seed_.val), static_cast<int64_t>(state.offset_.val), nullptr, nullptr};
  }

  void synchronize() override {
    const ContextScope scope(gpu_.api, gpu_.workContext());
    gpu_.api.check(gpu_.api.cuStreamSynchronize(gpu_.stream()), "waiting for a stream");
  }

  bool isCapturing() const override {
    const GpuScope scope(gpu_);
    return gpu_.api.captureOf(gpu_.stream()).has_value();
  }

 private:
  at::TensorBase zeroedTickets(int64_t count, CUstream stream) {
    at::TensorBase result = allocate({count}, {1}, c10::kInt);
    gpu_.api.check(
        gpu_.api.cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(result.mutable_data_ptr()), 0, count, stream),
        "zeroing tickets");
    return result;
  }

  const Gpu gpu_;
  const NvrtcTarget target_;
  DeviceLimits limits_;
  c10::Allocator* const allocator_;
  KernelTable kernels_;
  std::mutex tickets_mutex_;
  // Each green context has a default stream of its own, and all of them have the same handle.
  std::map<std::pair<CUcontext, CUstream>, at::TensorBase> tickets_;
  CapturedRandomStates captured_random_states_;
};

// Devices are never destroyed: CUDA may shut down before static destructors run.
std::array<std::atomic<Device*>, std::numeric_limits<c10::DeviceIndex>::max() + 1> devices{};
std::array<std::atomic<bool>, devices.size()> unusable{};

Device* openDevice(c10::DeviceIndex index) {
  static std::mutex mutex;
  try {
    const std::lock_guard<std::mutex> lock(mutex);
    if (devices[index] == nullptr) {
      devices[index] = new CudaDevice(openGpu(index));
    }
    return devices[index];
  } catch (const std::runtime_error& error) {
    if (options().strict) {
      throw;
    }
    unusable[index] = true;
    TORCH_WARN_ONCE("tsfuser cannot compile kernels, so CUDA programs run unfused: ", error.what());
    return nullptr;
  }
}

}  // namespace

Device* cudaDevice(c10::DeviceIndex index) {
  if (index >= 0) {
    if (Device* const device = devices[index].load(std::memory_order_acquire)) {
      return device;
    }
  }
  // Where there is no such GPU, PyTorch gives its own error.
  const c10::DeviceIndex count = at::detail::getCUDAHooks().deviceCount();
  if (count == 0 || index >= count) {
    return nullptr;
  }
  if (index < 0) {
    return cudaDevice(currentDevice());
  }
  return unusable[index] ? nullptr : openDevice(index);
}

}  // namespace tsfuser
