#pragma once

#include <ATen/ATen.h>

#include <string>
#include <vector>

#include "kernel_cache/device.h"

namespace tsfuser {

// CUDA source for a kernel called `kernel`, with every header that the devices themselves provide.
inline std::string rawKernel(const std::string& parameters, const std::string& body) {
  return "#include \"tsfuser/atomic.cuh\"\n#include \"tsfuser/cluster.cuh\"\n"
         "extern \"C\" __global__ void kernel(" +
         parameters + ") {\n" + body + "\n}\n";
}

inline LaunchShape shapeOf(uint32_t blocks, uint32_t threads, uint32_t cluster = 1, uint32_t shared_bytes = 0) {
  return {{blocks, 1, 1}, {threads, 1, 1}, {cluster, 1, 1}, shared_bytes};
}

// Launches a rawKernel over contiguous tensors, which `scalars` follow.
inline void launchRaw(Device& device, const std::string& source, const LaunchShape& shape,
                      const std::vector<at::Tensor>& tensors, const std::vector<uint64_t>& scalars = {}) {
  std::vector<uint64_t> slots;
  std::vector<int64_t> accessible_bytes;
  for (const at::Tensor& tensor : tensors) {
    slots.push_back(reinterpret_cast<uintptr_t>(tensor.data_ptr()));
    accessible_bytes.push_back(static_cast<int64_t>(tensor.nbytes()));
  }
  slots.insert(slots.end(), scalars.begin(), scalars.end());
  accessible_bytes.resize(slots.size());
  device.kernel("kernel", source)->launch(shape, {slots, accessible_bytes});
}

}  // namespace tsfuser
