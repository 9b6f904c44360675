// Types, conversions, memory access and warp shuffles for every kernel. NVRTC reads this at each compile, so it includes
// nothing.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

#ifdef __CUDACC__

template <class T>
using Global = T* __restrict__;

// Word<N>::Type moves N bytes in one instruction.
template <int Bytes> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = uint32_t; };
template <> struct Word<2> { using Type = uint16_t; };
template <> struct Word<1> { using Type = uint8_t; };

// Both move N elements from or to pointer[index], which is aligned to their size or to 16 bytes, whichever is less.
template <int N, class T, class Pointer, class Index>
__device__ __forceinline__ void loadVector(T* regs, Pointer pointer, Index index) {
  using W = typename Word<N * sizeof(T)>::Type;
#pragma unroll
  for (int i = 0; i < int(N * sizeof(T) / sizeof(W)); ++i) {
    const W word = reinterpret_cast<const W*>(pointer + index)[i];
    memcpy(regs + i * (sizeof(W) / sizeof(T)), &word, sizeof(W));
  }
}

// The same load, of one word of 16-bit floats, which gives zeros unless `condition` holds. The compiler leaves halves that
// are split off in this way where they are, and would otherwise move each to a register of its own.
template <int N, class T, class Pointer, class Index>
__device__ __forceinline__ void loadVector(T* regs, Pointer pointer, Index index, bool condition) {
  typename Word<N * sizeof(T)>::Type word = {};
  if (condition) {
    word = *reinterpret_cast<const decltype(word)*>(pointer + index);
  }
  uint32_t pairs[N / 2];
  memcpy(pairs, &word, sizeof(word));
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    asm("mov.b32 {%0, %1}, %2;" : "=h"(regs[2 * i].bits), "=h"(regs[2 * i + 1].bits) : "r"(pairs[i]));
  }
}

template <int N, class T, class Pointer, class Index>
__device__ __forceinline__ void storeVector(Pointer pointer, Index index, const T* regs) {
  using W = typename Word<N * sizeof(T)>::Type;
#pragma unroll
  for (int i = 0; i < int(N * sizeof(T) / sizeof(W)); ++i) {
    W word;
    memcpy(&word, regs + i * (sizeof(W) / sizeof(T)), sizeof(W));
    reinterpret_cast<W*>(pointer + index)[i] = word;
  }
}

// The block's dynamic shared memory, aligned to 16 bytes.
__device__ __forceinline__ unsigned char* dynamicShared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared[];
  return dynamic_shared;
}

__device__ __forceinline__ void deviceAssert(bool ok, const char* message) {
  if (!ok) {
    __assertfail(message, "tsfuser", 0, "fused kernel", sizeof(char));
  }
}

__device__ __forceinline__ float toFloat(Half x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

__device__ __forceinline__ Half toHalf(float x) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

#else
#include "tsfuser/emulator.h"
#endif

// A kernel that starts with `if (!awaitEarlierKernels()) return;` may be launched while the one before it still runs,
// which hides the time of the launch. This waits until all earlier work is done and visible, and lets the next kernel
// launch. The host launches a grid of more than `most_blocks` in the ordinary way, and such a grid need not wait.
//
// It always gives true. But the compiler takes memory behind a const Global to be constant, and could load it before the
// wait. It cannot move a load above a return that depends on a clock which is read after the wait.
__device__ __forceinline__ bool awaitEarlierKernels(uint64_t most_blocks = ~uint64_t(0)) {
#if __CUDA_ARCH__ >= 900
  if (uint64_t(gridDim.x) * gridDim.y * gridDim.z > most_blocks) {
    return true;
  }
  uint64_t clock;
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u64 %0, %%clock64;" : "=l"(clock) : : "memory");
  return clock != ~uint64_t(0);
#else
  return true;
#endif
}

// `condition ? a : b`, in a form that does not become a minimum or a maximum. From compute capability 9.0, CUDA 12.8 to
// 13.3 join two of those on 32-bit integers into one instruction, and can lose the negation of an operand.
__device__ __forceinline__ int32_t choose(bool condition, int32_t a, int32_t b) {
#if __CUDA_ARCH__ >= 900
  int32_t result;
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; selp.b32 %0, %2, %3, p; }"
      : "=r"(result) : "r"(uint32_t(condition)), "r"(a), "r"(b));
  return result;
#else
  return condition ? a : b;
#endif
}

__device__ __forceinline__ float floatFromBits(uint32_t bits) { return __uint_as_float(bits); }
__device__ __forceinline__ double doubleFromBits(uint64_t bits) { return __longlong_as_double(bits); }
__device__ __forceinline__ uint32_t bitsOf(float x) { return __float_as_uint(x); }
__device__ __forceinline__ uint64_t bitsOf(double x) { return __double_as_longlong(x); }
__device__ __forceinline__ uint16_t bitsOf(Half x) { return x.bits; }
__device__ __forceinline__ uint16_t bitsOf(BFloat16 x) { return x.bits; }

__device__ __forceinline__ float toFloat(BFloat16 x) { return floatFromBits(uint32_t(x.bits) << 16); }

template <class T>
__device__ __forceinline__ float toFloat(T x) {
  return float(x);
}

__device__ __forceinline__ BFloat16 toBFloat16(float x) {
  BFloat16 result;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
  const uint32_t bits = bitsOf(x);
  result.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return result;
}

// The `value` of the lane whose number differs from this one's by `lane_mask`. The whole warp must call it.
template <class T>
__device__ __forceinline__ T shuffleXor(T value, int lane_mask) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  uint32_t words[kWords] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    words[i] = __shfl_xor_sync(0xffffffff, words[i], lane_mask);
  }
  memcpy(&value, words, sizeof(T));
  return value;
}
