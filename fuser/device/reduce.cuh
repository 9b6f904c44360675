// What kernels with reductions need.
#pragma once

#include "tsfuser/base.cuh"

// Keeps the optimiser from holding these 16-bit values in their widened form. It must take them for new values, so they
// are combined with a zero that it cannot see: a grid is less than 65536 deep.
template <int N, class T>
__device__ __forceinline__ void keepPacked(T (&values)[N]) {
#ifdef __CUDACC__
  uint32_t zero = gridDim.z;
  asm volatile("shr.u32 %0, %0, 16;" : "+r"(zero));
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    uint32_t word;
    memcpy(&word, values + i, sizeof(word));
    word ^= zero;
    memcpy(values + i, &word, sizeof(word));
  }
#endif
}
