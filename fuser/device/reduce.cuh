// What kernels with reductions need.
#pragma once

#include "tsfuser/base.cuh"

// Keeps the optimiser from holding these 16-bit values in their widened form.
template <int N, class T>
__device__ __forceinline__ void keepPacked(T (&values)[N]) {
#ifdef __CUDACC__
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    uint32_t word;
    memcpy(&word, values + i, sizeof(word));
    asm volatile("" : "+r"(word));
    memcpy(values + i, &word, sizeof(word));
  }
#endif
}
