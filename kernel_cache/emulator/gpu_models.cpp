#include "kernel_cache/emulator/gpu_models.h"

#include <algorithm>

#include "fuser/error.h"

namespace tsfuser {
namespace {

constexpr int kFirstArchitectureWithClusters = 90;
constexpr int kAmpere = 80;

// All of these GPUs have the H100's 1,024 threads a block, 65,536 registers a multiprocessor and 32,764 bytes of
// parameters, which are the defaults of DeviceProperties.
GpuModel model(int architecture, int64_t multiprocessors, int64_t threads_per_multiprocessor, int64_t shared_kib) {
  GpuModel gpu;
  gpu.architecture = architecture;
  gpu.properties.multiprocessors = multiprocessors;
  gpu.properties.max_threads_per_multiprocessor = threads_per_multiprocessor;
  gpu.properties.max_shared_bytes_per_block = shared_kib * 1024;
  gpu.properties.has_fast_doubles = architecture % 10 == 0;  // the others are graphics chips
  gpu.properties.has_tf32 = architecture >= kAmpere;
  if (architecture < kFirstArchitectureWithClusters) {
    gpu.properties.max_cluster_size = 1;
  }
  return gpu;
}

GpuModel modelOf(EmulatedGpu gpu) {
  switch (gpu) {
    case EmulatedGpu::T4:
      return model(75, 40, 1024, 64);
    case EmulatedGpu::A100:
      return model(80, 108, 2048, 163);
    case EmulatedGpu::L4:
      return model(89, 58, 1536, 99);
    case EmulatedGpu::H100:
      return model(90, 132, 2048, 227);
    case EmulatedGpu::B200:
      return model(100, 148, 2048, 227);
  }
  throw UserError("the emulator knows no such GPU");
}

}  // namespace

GpuModel gpuModel(const EmulatorOptions& options) {
  GpuModel gpu = modelOf(options.gpu);
  DeviceProperties& properties = gpu.properties;
  if (options.tiny) {
    properties.multiprocessors = 2;
    properties.max_threads_per_block = 128;
    properties.max_threads_per_multiprocessor = 256;
    properties.registers_per_multiprocessor = 4096;
    properties.max_cluster_size = std::min<int64_t>(properties.max_cluster_size, 2);
  }
  if (options.no_clusters && gpu.architecture >= kFirstArchitectureWithClusters) {
    gpu.architecture = kAmpere;
    properties.max_cluster_size = 1;
  }
  gpu.largest_promised_cluster = options.partition ? 4 : properties.max_cluster_size;
  gpu.largest_placed_cluster = options.partition ? 2 : properties.max_cluster_size;
  return gpu;
}

}  // namespace tsfuser
