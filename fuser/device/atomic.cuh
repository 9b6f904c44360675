// Global memory that several blocks share within one launch.
#pragma once

#include "tsfuser/base.cuh"

template <class T>
__device__ __forceinline__ T accumulated(T a, T b) { return T(a + b); }
__device__ __forceinline__ Half accumulated(Half a, Half b) { return toHalf(toFloat(a) + toFloat(b)); }
__device__ __forceinline__ BFloat16 accumulated(BFloat16 a, BFloat16 b) { return toBFloat16(toFloat(a) + toFloat(b)); }

#ifdef __CUDACC__

// Types of one or two bytes with no instruction of their own swap the 32-bit word around them.
template <class T>
__device__ __forceinline__ void accumulateAt(T* address, T value) {
  const uint32_t byte = reinterpret_cast<uint64_t>(address) & 3;
  uint32_t* const word = reinterpret_cast<uint32_t*>(reinterpret_cast<char*>(address) - byte);
  const uint32_t shift = 8 * byte;
  const uint32_t mask = ((1u << 8 * sizeof(T)) - 1) << shift;
  uint32_t seen = *word;
  uint32_t expected;
  do {
    expected = seen;
    typename Word<sizeof(T)>::Type bits = expected >> shift;
    T element;
    memcpy(&element, &bits, sizeof(T));
    element = accumulated(element, value);
    memcpy(&bits, &element, sizeof(T));
    seen = atomicCAS(word, expected, (expected & ~mask) | uint32_t(bits) << shift);
  } while (seen != expected);
}

__device__ __forceinline__ void accumulateAt(int32_t* address, int32_t value) { atomicAdd(address, value); }
__device__ __forceinline__ void accumulateAt(float* address, float value) { atomicAdd(address, value); }
__device__ __forceinline__ void accumulateAt(int64_t* address, int64_t value) {
  atomicAdd(reinterpret_cast<uint64_t*>(address), uint64_t(value));
}
#if __CUDA_ARCH__ >= 600
__device__ __forceinline__ void accumulateAt(double* address, double value) { atomicAdd(address, value); }
#else
__device__ void accumulateAt(double* address, double value) = delete;
#endif
#if __CUDA_ARCH__ >= 700
__device__ __forceinline__ void accumulateAt(Half* address, Half value) {
  asm volatile("red.global.add.noftz.f16 [%0], %1;" ::"l"(__cvta_generic_to_global(address)), "h"(value.bits) : "memory");
}
#endif
#if __CUDA_ARCH__ >= 900
__device__ __forceinline__ void accumulateAt(BFloat16* address, BFloat16 value) {
  asm volatile("red.global.add.noftz.bf16 [%0], %1;" ::"l"(__cvta_generic_to_global(address)), "h"(value.bits) : "memory");
}
#endif

template <class T>
__device__ __forceinline__ T coherentAt(const T* address) {
  using W = typename Word<sizeof(T)>::Type;
  const W word = __ldcg(reinterpret_cast<const W*>(address));
  T value;
  memcpy(&value, &word, sizeof(T));
  return value;
}

#else  // The emulator runs one thread at a time.

template <class T>
inline void accumulateAt(T* address, T value) { *address = accumulated(*address, value); }
template <class T>
inline T coherentAt(const T* address) { return *address; }

#endif

__device__ __forceinline__ void accumulateAt(bool* address, bool value) {
  if (value) {
    *address = true;
  }
}

// pointer[index] += value, where `value` has the element's type.
template <class Pointer, class Index, class T>
__device__ __forceinline__ void atomicAccumulate(Pointer pointer, Index index, T value) {
  accumulateAt(&pointer[index], value);
}

// Adds one to an int32 counter, and returns what it held before.
template <class Pointer, class Index>
__device__ __forceinline__ int32_t takeTicket(Pointer pointer, Index index) {
  return atomicAdd(&pointer[index], 1);
}

// pointer[index], read past L1, so that it shows what another block wrote before its __threadfence().
template <class Pointer, class Index>
__device__ __forceinline__ auto loadCoherent(Pointer pointer, Index index) {
  return coherentAt(&pointer[index]);
}
