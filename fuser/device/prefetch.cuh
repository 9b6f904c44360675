// A hint that brings global memory into the L2 cache before it is loaded. The emulator checks that it names elements of
// its buffer.
#pragma once

#include "tsfuser/base.cuh"

// The whole aligned vectors among `count` elements, which are many. Only from compute capability 9.0 is there an
// instruction for this.
template <class Pointer, class Index, class Count>
__device__ __forceinline__ void prefetch(Pointer pointer, Index index, Count count) {
#if __CUDA_ARCH__ >= 900
  const uint64_t begin = (__cvta_generic_to_global(pointer + index) + 15) / 16 * 16;
  const uint32_t bytes = (__cvta_generic_to_global(pointer + index + count) - begin) / 16 * 16;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(begin), "r"(bytes));
#elif !defined(__CUDACC__)
  (void)pointer[index];
  (void)pointer[index + count - 1];
#endif
}
