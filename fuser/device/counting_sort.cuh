// The two kernels of a counting sort. See kernel_cache/builtin/counting_sort.h.
#pragma once

#include "tsfuser/ticket.cuh"

// Gives each update its rank among those of its key. The block that ends last turns the counts into the keys' starts.
// `counters` has one count for each key, and then the ticket of the blocks.
template <int Threads>
__device__ __forceinline__ void countKeys(Global<const int32_t> keys, Global<int32_t> counters, Global<int32_t> ranks,
                                          Global<int64_t> starts, int64_t update_count, int32_t key_count) {
  __shared__ int32_t is_last;
  __shared__ int32_t sums[Threads];
  const int32_t thread = threadIdx.x;
  const int64_t update = int64_t(blockIdx.x) * Threads + thread;
  if (update < update_count) {
    ranks[update] = takeTicket(counters, keys[update]);
  }
  if (!arrivesLast(counters, key_count, int32_t(gridDim.x), &is_last)) {
    return;
  }

  const int32_t share = (key_count + Threads - 1) / Threads;
  const int32_t first = thread * share;
  const int32_t end = choose(first + share < key_count, first + share, key_count);
  int32_t own = 0;
  for (int32_t key = first; key < end; ++key) {
    own += loadCoherent(counters, key);
  }
  int32_t sum = own;
  for (int32_t distance = 1; distance < Threads; distance *= 2) {
    sums[thread] = sum;
    __syncthreads();
    sum += thread >= distance ? sums[thread - distance] : 0;
    __syncthreads();
  }
  int32_t start = sum - own;
  for (int32_t key = first; key < end; ++key) {
    starts[key] = start;
    start += loadCoherent(counters, key);
    counters[key] = 0;
  }
  if (thread == 0) {
    starts[key_count] = update_count;
  }
}

template <int Threads>
__device__ __forceinline__ void placeKeys(Global<const int32_t> keys, Global<const int32_t> ranks,
                                          Global<const int64_t> starts, Global<int32_t> sorted, Global<int64_t> order,
                                          int64_t update_count) {
  const int64_t update = int64_t(blockIdx.x) * Threads + threadIdx.x;
  if (update < update_count) {
    const int32_t key = keys[update];
    const int64_t place = starts[key] + ranks[update];
    sorted[place] = key;
    order[place] = update;
  }
}
