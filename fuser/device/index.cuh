// Division and checks of indices.
#pragma once

#include "tsfuser/base.cuh"

// A divisor that is known only at run time, as the host has prepared it.
struct Divisor {
  uint32_t multiplier;
  uint32_t shift;
};

// These take a dividend that is not negative, and a positive divisor.
__device__ __forceinline__ int32_t divide(int32_t a, Divisor b) { return (__umulhi(a, b.multiplier) + a) >> b.shift; }
__device__ __forceinline__ int32_t divide(int32_t a, int32_t b) { return uint32_t(a) / uint32_t(b); }
__device__ __forceinline__ int64_t divide(int64_t a, int64_t b) { return uint64_t(a) / uint64_t(b); }

// Rounds down, and gives 0 for a divisor of 0.
template <class T>
__device__ __forceinline__ T divideDown(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// `index` if it is from 0 to below `extent`. Otherwise 0, and an error if the index `is_used`.
template <class T>
__device__ __forceinline__ T checkIndex(T index, int64_t extent, bool is_used) {
  const bool is_inside = uint64_t(int64_t(index)) < uint64_t(extent);
  deviceAssert(is_inside || !is_used, "index out of bounds");
  return is_inside ? index : 0;
}
