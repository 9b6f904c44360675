// CUDA's built-in names, and the parts of base.cuh that differ on the CPU. base.cuh includes this in the emulator.
#pragma once

#include "tsfuser/emulator_block.h"

namespace emulator = tsfuser_emulator;

extern "C" __attribute__((visibility("protected"))) emulator::Block tsfuser_block;

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The only data of a kernel that has no initialiser, so its .bss section is its static shared memory.
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
// C++ does not allow alignas after `static`, and CUDA allows it after __shared__.
#define alignas(bytes) __align__(bytes)

#define threadIdx (tsfuser_block.thread_index)
#define blockIdx (tsfuser_block.block_index)
#define blockDim (tsfuser_block.block_size)
#define gridDim (tsfuser_block.grid_size)
#define memcpy __builtin_memcpy

#include "tsfuser/emulator_math.h"

inline void __syncthreads() {
  tsfuser_block.wait(emulator::Scope::Block, __builtin_return_address(0));
}
inline void __syncwarp(unsigned = ~0u) {
  tsfuser_block.wait(emulator::Scope::Warp, nullptr);
}
inline void __threadfence() {}

inline unsigned __shfl_xor_sync(unsigned, unsigned value, int lane_mask) {
  return tsfuser_block.shuffle(value, tsfuser_block.lane ^ lane_mask);
}

inline int atomicAdd(int* address, int value) {
  *address += value;
  return *address - value;
}

inline unsigned char* dynamicShared() {
  return tsfuser_block.dynamic_shared_begin;
}

inline void deviceAssert(bool ok, const char* message) {
  if (!ok) {
    tsfuser_block.fail(emulator::Fault::Assertion, message, 0, 0);
  }
}

// A pointer to global memory that checks each access against the bytes that the launch allowed it.
template <class T>
struct Global {
  T* base;
  int64_t bytes;
  int64_t offset;

  T& operator[](int64_t index) const {
    if (uint64_t(offset + index) >= uint64_t(bytes) / sizeof(T)) {
      tsfuser_block.fail(emulator::Fault::GlobalBounds, base, offset + index, 1);
    }
    return base[offset + index];
  }
  Global operator+(int64_t count) const { return {base, bytes, offset + count}; }
};

namespace tsfuser_emulator {

inline void* aligned(const void* address, int64_t bytes) {
  if (uint64_t(address) % (bytes < 16 ? bytes : 16) != 0) {
    tsfuser_block.fail(Fault::Misaligned, address, 0, bytes);
  }
  return const_cast<void*>(address);
}

template <class T>
void* vectorAt(const Global<T>& pointer, int64_t index, int count) {
  const uint64_t first = pointer.offset + index;
  const uint64_t size = uint64_t(pointer.bytes) / sizeof(T);
  if (first >= size || first + count > size) {
    tsfuser_block.fail(Fault::GlobalBounds, pointer.base, first, count);
  }
  return aligned(pointer.base + first, count * sizeof(T));
}

template <class T, int Size>
void* vectorAt(T (&array)[Size], int64_t index, int count) {
  if (index < 0 || index + count > Size) {
    tsfuser_block.fail(Fault::ArrayBounds, array, index < 0 ? index : index + count - 1, count);
  }
  return aligned(array + index, count * sizeof(T));
}

template <class T>
void* vectorAt(T* const& shared, int64_t index, int count) {
  const char* const first = reinterpret_cast<const char*>(shared + index);
  const int64_t bytes = count * sizeof(T);
  if (!tsfuser_block.shared_of(first, kAnyRank) || !tsfuser_block.shared_of(first + bytes - 1, kAnyRank)) {
    tsfuser_block.fail(Fault::SharedBounds, first, 0, bytes);
  }
  return aligned(first, bytes);
}

template <int Bytes>
constexpr bool kIsVectorSize = Bytes % 16 == 0 || Bytes == 8 || Bytes == 4 || Bytes == 2 || Bytes == 1;

// Braces read the arguments in order, which parentheses do not promise.
struct Call {
  template <class... Parameters>
  Call(void (*kernel)(Parameters...), Parameters... values) {
    kernel(values...);
  }
};

// A struct takes a slot for each of its members.
template <class Parameter>
constexpr int kSlots = (sizeof(Parameter) + sizeof(Argument) - 1) / sizeof(Argument);

template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
  const Argument* next = tsfuser_block.arguments;
  Call{kernel, *reinterpret_cast<const Parameters*>((next += kSlots<Parameters>)-kSlots<Parameters>)...};
}

template <class... Parameters>
constexpr int countParameters(void (*)(Parameters...)) {
  return (kSlots<Parameters> + ... + 0);
}

}  // namespace tsfuser_emulator

template <int N, class T, class Pointer>
inline void loadVector(T* regs, Pointer&& pointer, int64_t index) {
  static_assert(emulator::kIsVectorSize<N * sizeof(T)> && sizeof(pointer[0]) == sizeof(T));
  memcpy(regs, emulator::vectorAt(pointer, index, N), N * sizeof(T));
}

template <int N, class T, class Pointer>
inline void loadVector(T* regs, Pointer&& pointer, int64_t index, bool condition) {
  condition ? loadVector<N>(regs, pointer, index) : void(__builtin_memset(regs, 0, N * sizeof(T)));
}

template <int N, class T, class Pointer>
inline void storeVector(Pointer&& pointer, int64_t index, const T* regs) {
  static_assert(emulator::kIsVectorSize<N * sizeof(T)> && sizeof(pointer[0] = *regs) == sizeof(T));
  memcpy(emulator::vectorAt(pointer, index, N), regs, N * sizeof(T));
}

inline float toFloat(Half x) {
  const uint32_t sign = uint32_t(x.bits & 0x8000) << 16;
  const uint32_t rest = uint32_t(x.bits & 0x7fff) << 13;
  // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
  return __uint_as_float(sign |
                         (rest >= 0x0f800000 ? rest | 0x7f800000 : __float_as_uint(__uint_as_float(rest) * 0x1p112f)));
}

inline Half toHalf(float x) {
  const uint32_t sign = __float_as_uint(x) >> 16 & 0x8000;
  const uint32_t rest = __float_as_uint(x) & 0x7fffffff;
  if (rest >= 0x47800000) {
    return {uint16_t(rest > 0x7f800000 ? 0x7fff : sign | 0x7c00)};
  }
  if (rest < 0x38800000) {
    // Floats near 0.5 are as far apart as subnormal halves, so the sum does the rounding.
    return {uint16_t(sign | (__float_as_uint(__uint_as_float(rest) + 0.5f) - __float_as_uint(0.5f)))};
  }
  return {uint16_t(sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13)};
}

// The emulator appends this to a kernel's source. The handlers are what -fsanitize calls.
#define TSFUSER_EMULATE(kernel)                                                         \
  extern "C" __attribute__((visibility("hidden"))) unsigned char __bss_start[], _end[]; \
  extern "C" void __ubsan_handle_out_of_bounds(void*, void* index) {                    \
    tsfuser_block.fail(emulator::Fault::ArrayBounds, nullptr, int(int64_t(index)), 1);  \
  }                                                                                     \
  extern "C" void __ubsan_handle_divrem_overflow(void*, void*, void*) {                 \
    tsfuser_block.fail(emulator::Fault::DivisionByZero, nullptr, 0, 0);                 \
  }                                                                                     \
  static void tsfuser_run_thread() {                                                    \
    emulator::call(kernel);                                                             \
  }                                                                                     \
  emulator::Block tsfuser_block = {tsfuser_run_thread, emulator::countParameters(kernel), __bss_start, _end};
