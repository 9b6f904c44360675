#include "kernel_cache/program/replay/copier.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "fuser/ir/tensor_view.h"

namespace tsfuser {
namespace {

constexpr const char* kName = "replay_copy";
constexpr int64_t kThreads = 128;
constexpr int64_t kBlocksPerMultiprocessor = 8;
constexpr size_t kParametersPerCopy = 4;

// Each row of the grid does one copy.
std::string kernelSource() {
  std::vector<std::string> parameters;
  std::string cases;
  for (size_t k = 0; k < MemoryCopier::kCopiesPerLaunch; ++k) {
    parameters.push_back(
        fmt::format("Global<uint8_t> to{0}, Global<const uint8_t> from{0}, int64_t bytes{0}, int64_t head{0}", k));
    cases += fmt::format("    case {0}: copyRange(to{0}, from{0}, bytes{0}, head{0}); break;\n", k);
  }
  return fmt::format(R"(#include "tsfuser/base.cuh"

// `head` bytes come before the first whole vector.
__device__ __forceinline__ void copyRange(Global<uint8_t> to, Global<const uint8_t> from, int64_t bytes, int64_t head) {{
  const int64_t thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t tail = bytes - (bytes - head) % {0};
  for (int64_t i = head + thread * {0}; i < tail; i += int64_t(gridDim.x) * blockDim.x * {0}) {{
    uint8_t vector[{0}];
    loadVector<{0}>(vector, from, i);
    storeVector<{0}>(to, i, vector);
  }}
  if (thread < head) {{
    to[thread] = from[thread];
  }}
  if (tail + thread < bytes) {{
    to[tail + thread] = from[tail + thread];
  }}
}}

extern "C" __global__ void {1}(
    {2}) {{
  if (!awaitEarlierKernels()) return;
  switch (blockIdx.y) {{
{3}  }}
}}
)",
                     kMaxVectorBytes, kName, fmt::join(parameters, ",\n    "), cases);
}

}  // namespace

MemoryCopier::MemoryCopier(Device& device)
    : kernel_(device.kernel(kName, kernelSource())),
      threads_(std::min<int64_t>(kThreads, device.properties().max_threads_per_block)),
      max_blocks_(kBlocksPerMultiprocessor * device.properties().multiprocessors) {}

void MemoryCopier::copy(c10::ArrayRef<MemoryCopy> copies) const {
  for (size_t first = 0; first < copies.size(); first += kCopiesPerLaunch) {
    const size_t count = std::min(kCopiesPerLaunch, copies.size() - first);
    std::array<uint64_t, kCopiesPerLaunch * kParametersPerCopy> slots{};
    std::array<int64_t, slots.size()> accessible_bytes{};
    int64_t longest = 0;
    for (size_t k = 0; k < count; ++k) {
      const auto& [to, from, bytes] = copies[first + k];
      const size_t slot = k * kParametersPerCopy;
      slots[slot] = to;
      slots[slot + 1] = from;
      slots[slot + 2] = bytes;
      slots[slot + 3] = std::min<uint64_t>(bytes, -from % kMaxVectorBytes);
      accessible_bytes[slot] = accessible_bytes[slot + 1] = bytes;
      longest = std::max(longest, bytes);
    }
    LaunchShape shape;
    shape.block[0] = static_cast<uint32_t>(threads_);
    shape.grid[0] = static_cast<uint32_t>(std::min(longest / (threads_ * kMaxVectorBytes) + 1, max_blocks_));
    shape.grid[1] = static_cast<uint32_t>(count);
    shape.startEarlyUnlessLarge();
    kernel_->launch(shape, {slots, accessible_bytes});
  }
}

}  // namespace tsfuser
