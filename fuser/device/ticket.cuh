// The meeting point of a reduction across the grid.
#pragma once

#include "tsfuser/atomic.cuh"

// Whether this block is the last of `count` to call it for tickets[index], which is then zero again. The last block sees
// what the others stored before their calls. The whole block must call it, and `flag` is in shared memory.
template <class Pointer, class Index>
__device__ __forceinline__ bool arrivesLast(Pointer tickets, Index index, Index count, int32_t* flag) {
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
    *flag = takeTicket(tickets, index) == count - 1;
    if (*flag) {
      tickets[index] = 0;
      __threadfence();
    }
  }
  __syncthreads();
  return *flag;
}
