#include "kernel_cache/builtin/counting_sort.h"

#include <fmt/format.h>

#include <algorithm>

namespace tsfuser {
namespace {

constexpr int64_t kThreads = 512;

constexpr const char* kCountSource = R"(#include "tsfuser/counting_sort.cuh"

extern "C" __global__ void __launch_bounds__({0}) count_keys(
    Global<const int32_t> keys, Global<int32_t> counters, Global<int32_t> ranks, Global<int64_t> starts,
    int64_t update_count, int32_t key_count) {{
  if (!awaitEarlierKernels()) return;
  countKeys<{0}>(keys, counters, ranks, starts, update_count, key_count);
}}
)";

constexpr const char* kPlaceSource = R"(#include "tsfuser/counting_sort.cuh"

extern "C" __global__ void __launch_bounds__({0}) place_keys(
    Global<const int32_t> keys, Global<const int32_t> ranks, Global<const int64_t> starts, Global<int32_t> sorted,
    Global<int64_t> order, int64_t update_count) {{
  if (!awaitEarlierKernels()) return;
  placeKeys<{0}>(keys, ranks, starts, sorted, order, update_count);
}}
)";

uint64_t addressOf(const at::TensorBase& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

}  // namespace

CountingSort::CountingSort(Device& device)
    : device_(device),
      threads_(std::min<int64_t>(kThreads, device.properties().max_threads_per_block)),
      count_(device.kernel("count_keys", fmt::format(kCountSource, threads_))),
      place_(device.kernel("place_keys", fmt::format(kPlaceSource, threads_))) {}

void CountingSort::run(const Addresses& addresses, int64_t update_count, int64_t key_count) const {
  const auto& [keys, sorted, order, starts] = addresses;
  const auto updates = static_cast<uint64_t>(update_count);
  const int64_t narrow_bytes = update_count * int64_t{sizeof(int32_t)};
  const int64_t start_bytes = (key_count + 1) * int64_t{sizeof(int64_t)};
  LaunchShape shape;
  shape.block[0] = static_cast<uint32_t>(threads_);
  shape.grid[0] = static_cast<uint32_t>((update_count + threads_ - 1) / threads_);
  shape.startEarlyUnlessLarge();

  const at::TensorBase ranks = device_.allocate(update_count, 1, c10::kInt);
  const at::TensorBase counters = device_.tickets(key_count + 1);
  count_->launch(shape,
                 {{keys, addressOf(counters), addressOf(ranks), starts, updates, static_cast<uint64_t>(key_count)},
                  {narrow_bytes, start_bytes / 2, narrow_bytes, start_bytes, 0, 0}});
  place_->launch(shape, {{keys, addressOf(ranks), starts, sorted, order, updates},
                         {narrow_bytes, narrow_bytes, start_bytes, narrow_bytes, 2 * narrow_bytes, 0}});
}

}  // namespace tsfuser
