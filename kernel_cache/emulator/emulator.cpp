#include "kernel_cache/emulator/emulator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/record_function.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <tuple>

#include "fuser/error.h"
#include "kernel_cache/cuda/nvrtc.h"
#include "kernel_cache/device_limits.h"
#include "kernel_cache/disk/disk_cache.h"
#include "kernel_cache/emulator/gpu_models.h"
#include "kernel_cache/emulator/grid.h"
#include "kernel_cache/emulator/host_compiler.h"
#include "kernel_cache/emulator/recording.h"
#include "kernel_cache/kernel_table.h"

namespace tsfuser {
namespace {

// The counters that this thread's next kernel must leave zero.
thread_local at::TensorBase lent_tickets;

// The number in the source's __launch_bounds__, or else `limit`.
int64_t launchBound(std::string_view source, int64_t limit) {
  constexpr std::string_view kAttribute = "__launch_bounds__(";
  int64_t bound = limit;
  if (const size_t start = source.rfind(kAttribute); start != std::string_view::npos) {
    std::from_chars(source.data() + start + kAttribute.size(), source.data() + source.size(), bound);
  }
  return std::min(bound, limit);
}

// The cubin is of no use here. Keeping it spares the next process the check.
void checkWithNvrtc([[maybe_unused]] const std::string& source, [[maybe_unused]] int architecture) {
#ifdef TSFUSER_WITH_CUDA
  const NvrtcTarget target = nvrtcTarget(architecture);
  const std::string key = nvrtcKey(source, target);
  if (!diskCache().load(key)) {
    diskCache().store(key, compileWithNvrtc(source, target));
  }
#endif
}

class EmulatedKernel final : public CompiledKernel {
 public:
  EmulatedKernel(std::string name, std::string binary, const GpuModel& gpu, DeviceLimits& limits, bool reverse)
      : name_(std::move(name)), binary_(std::move(binary)), gpu_(gpu), limits_(limits), reverse_(reverse) {}

  void launch(const LaunchShape& shape, const KernelArguments& arguments) const override {
    const at::TensorBase tickets = std::exchange(lent_tickets, {});
    if (isRecording()) {
      recordLaunch([this, shape, tickets, slots = arguments.slots.vec(), bytes = arguments.accessible_bytes.vec()] {
        lent_tickets = tickets;
        launch(shape, {slots, bytes});
      });
      return;
    }
    RECORD_USER_SCOPE(name_);  // the profiler sees a GPU's kernels by itself
    check(shape, arguments);
    if (shape.clusterSize() > gpu_.largest_placed_cluster) {
      limits_.refuseCluster(name_, shape);
    }

    // One kernel runs at a time, as on one stream.
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    while (static_cast<int64_t>(copies_.size()) < shape.clusterSize()) {
      copies_.push_back(&loadHostKernel(binary_));
    }
    runGrid(name_, copies_, shape, arguments, reverse_);

    if (tickets.defined()) {
      const auto* const first = static_cast<const int32_t*>(tickets.const_data_ptr());
      TSFUSER_ASSERT(std::count(first, first + tickets.numel(), 0) == tickets.numel(),
                     "kernel {} did not leave its tickets zero", name_);
    }
  }

  void checkCluster(const LaunchShape& shape) const override {
    if (shape.clusterSize() > gpu_.largest_promised_cluster) {
      limits_.refuseCluster(name_, shape);
    }
  }

  int registers() const override { return 0; }
  int localBytes() const override { return 0; }

 private:
  // What the driver checks.
  void check(const LaunchShape& shape, const KernelArguments& arguments) const {
    constexpr std::array<uint32_t, 3> kMaxBlock{1024, 1024, 64};
    const DeviceProperties& properties = gpu_.properties;
    bool legal = true;
    for (size_t axis = 0; axis < 3; ++axis) {
      legal = legal && shape.grid[axis] - 1 < kMaxGrid[axis] && shape.block[axis] - 1 < kMaxBlock[axis] &&
              shape.cluster[axis] > 0 && shape.grid[axis] % shape.cluster[axis] == 0;
    }
    TSFUSER_CHECK(legal && volume(shape.block) <= properties.max_threads_per_block &&
                      shape.clusterSize() <= properties.max_cluster_size,
                  "kernel {} cannot be launched with grid {}, block {} and cluster {}: it takes at most {} threads a "
                  "block and {} blocks a cluster",
                  name_, shape.grid, shape.block, shape.cluster, properties.max_threads_per_block,
                  properties.max_cluster_size);

    const int64_t shared_bytes = static_shared_bytes_ + shape.shared_bytes;
    TSFUSER_CHECK(shared_bytes <= properties.max_shared_bytes_per_block,
                  "kernel {} needs {} bytes of shared memory, and a block has {}", name_, shared_bytes,
                  properties.max_shared_bytes_per_block);
    TSFUSER_ASSERT(arguments.slots.size() == parameter_count_ && arguments.accessible_bytes.size() == parameter_count_,
                   "kernel {} has {} parameters, and was given {} values with {} sizes", name_, parameter_count_,
                   arguments.slots.size(), arguments.accessible_bytes.size());
  }

  const std::string name_;
  const std::string binary_;
  const GpuModel gpu_;
  DeviceLimits& limits_;
  const bool reverse_;
  mutable std::vector<tsfuser_emulator::Block*> copies_{&loadHostKernel(binary_)};
  const size_t parameter_count_ = copies_[0]->parameter_count;
  const int64_t static_shared_bytes_ = copies_[0]->static_shared_end - copies_[0]->static_shared_begin;
};

class Emulator final : public Device, public RecordingDevice {
 public:
  explicit Emulator(const EmulatorOptions& options)
      : options_(options), gpu_(gpuModel(options)), limits_(gpu_.properties) {}

  const DeviceProperties& properties() const override { return limits_.properties(); }
  c10::Device torchDevice() const override { return c10::kCPU; }

  std::shared_ptr<const CompiledKernel> kernel(const std::string& name, const std::string& source) override {
    return kernels_.find(name, source, [&] {
      if (options_.nvrtc) {
        checkWithNvrtc(source, gpu_.architecture);
      }
      GpuModel bounded = gpu_;
      bounded.properties.max_threads_per_block = launchBound(source, gpu_.properties.max_threads_per_block);
      std::string binary = binaryFor(hostKey(name, source), [&] { return compileForHost(name, source); });
      return std::make_shared<EmulatedKernel>(name, std::move(binary), bounded, limits_, options_.reverse);
    });
  }

  at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) override {
    at::TensorBase tensor = filled(at::detail::empty_strided_cpu(sizes, strides, dtype), kPoison);
    if (isRecording()) {
      keepInArena(tensor);
    }
    return tensor;
  }

  at::TensorBase tickets(int64_t count) override {
    lent_tickets = filled(at::detail::empty_cpu({count}, c10::kInt), 0);
    return lent_tickets;
  }

  // The CPU generator has no offset to advance, so the offset is drawn from it. As on a GPU the seed stays the same
  // from call to call, and a kernel that ignored the offset would be found out.
  RandomState drawRandomState(int64_t /*increment*/) override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::lock_guard<std::mutex> lock(generator.mutex());
    RandomState state;
    state.seed = static_cast<int64_t>(generator.current_seed());
    state.offset = static_cast<int64_t>(generator.get<at::CPUGeneratorImpl>()->random64() >> 4) * 4;
    return state;
  }

  void synchronize() override {}

 private:
  static at::TensorBase filled(at::TensorBase tensor, int byte) {
    const c10::Storage& storage = tensor.storage();
    std::fill_n(static_cast<unsigned char*>(storage.mutable_data()), storage.nbytes(), byte);
    return tensor;
  }

  const EmulatorOptions options_;
  const GpuModel gpu_;
  DeviceLimits limits_;
  KernelTable kernels_;
};

}  // namespace

Device& emulator(const EmulatorOptions& options) {
  // The other options change how programs are built, and not the device.
  const std::tuple key(options.gpu, options.reverse, options.tiny, options.no_clusters, options.nvrtc,
                       options.partition);
  static std::mutex mutex;
  static auto* const devices = new std::map<std::remove_const_t<decltype(key)>, Emulator>;
  const std::lock_guard<std::mutex> lock(mutex);
  return devices->try_emplace(key, options).first->second;
}

}  // namespace tsfuser
