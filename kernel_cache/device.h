#pragma once

#include <ATen/core/TensorBase.h>

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "fuser/device_properties.h"

namespace tsfuser {

// The most blocks along x, y and z.
constexpr std::array<uint32_t, 3> kMaxGrid{0x7fffffff, 65535, 65535};

struct LaunchShape {
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> block{1, 1, 1};
  std::array<uint32_t, 3> cluster{1, 1, 1};
  uint32_t shared_bytes = 0;  // dynamic shared memory
  bool starts_early = false;  // whether the kernel may start before the one ahead of it has ended

  int64_t clusterSize() const { return int64_t{cluster[0]} * cluster[1] * cluster[2]; }
  // Only for a kernel that begins with awaitEarlierKernels. Call it once the grid is set.
  void startEarlyUnlessLarge() { starts_early = int64_t{grid[0]} * grid[1] * grid[2] <= kMostEarlyBlocks; }
};

// A kernel's parameters, one 8-byte slot each. A narrower parameter sits in its slot's low bytes.
struct KernelArguments {
  c10::ArrayRef<uint64_t> slots;
  // For each slot that is a pointer, how many bytes from it the kernel may touch. Only the emulator reads these.
  c10::ArrayRef<int64_t> accessible_bytes;
};

// The GPU, or the part of it that the caller may use, has no room for a kernel's thread block clusters. The kernel was
// not launched. The device's properties now allow only smaller clusters, so compiling anew gives a kernel that differs.
class ClusterRefused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Machine code that is loaded on one device. Any number of threads may launch it at once.
class CompiledKernel {
 public:
  virtual ~CompiledKernel() = default;
  // Queues the kernel on the device's current stream. May throw ClusterRefused, or c10::OutOfMemoryError.
  virtual void launch(const LaunchShape& shape, const KernelArguments& arguments) const = 0;
  // Asks whether the clusters of such a launch could be placed now, and throws ClusterRefused if not.
  virtual void checkCluster(const LaunchShape& /*shape*/) const {}
  // Registers per thread and bytes of local memory per thread; 0 where the device cannot tell.
  virtual int registers() const = 0;
  virtual int localBytes() const = 0;
};

// Philox's key and counter. Under CUDA graph capture they are read from device memory at each replay.
// Only a replay of the same graph changes that memory, so a backward pass in another graph may read it again.
struct RandomState {
  int64_t seed = 0;
  int64_t offset = 0;  // when `seed_pointer` is set, this is added to `*offset_pointer`
  const int64_t* seed_pointer = nullptr;
  const int64_t* offset_pointer = nullptr;
};

// Compiles CUDA source and runs it: a GPU, or the emulator. Devices live until the process ends.
class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceProperties& properties() const = 0;
  virtual c10::Device torchDevice() const = 0;

  // The kernel called `name` in `source`, from memory, from disk or newly compiled. Each source is compiled once,
  // and a compile blocks only the threads that want the same source. Throws with the compiler's log on failure.
  virtual std::shared_ptr<const CompiledKernel> kernel(const std::string& name, const std::string& source) = 0;

  // Uninitialised memory from PyTorch's allocator, without a trip through the dispatcher.
  virtual at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) = 0;

  // At least `count` int32 counters that are zero when the next kernel on the current stream starts. That kernel must
  // leave them zero. Keep the tensor until the kernel is queued.
  virtual at::TensorBase tickets(int64_t count) = 0;

  // Takes the default generator's state and advances its offset by `increment`, a multiple of 4.
  virtual RandomState drawRandomState(int64_t increment) = 0;

  // Waits for the work that is queued on the current stream.
  virtual void synchronize() = 0;
  // Whether that stream is being captured as a CUDA graph, so that nothing may wait for it.
  virtual bool isCapturing() const { return false; }
};

// The device that runs kernels over tensors on `where`, or null if those tensors are left to PyTorch.
Device* deviceFor(c10::Device where);

}  // namespace tsfuser
