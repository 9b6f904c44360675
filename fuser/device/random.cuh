#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Equal calls are merged once they are inlined, so the two halves
// of a block cost one call.

struct PhiloxBlock {
  long long low, high;
};

// Given shifts and casts, the compiler does whole rounds in 64 bits. These keep a product to one wide multiply.
#ifdef __CUDA_ARCH__
__device__ __forceinline__ unsigned lowWord(unsigned long long x) {
  return __double2loint(__longlong_as_double(x));
}
__device__ __forceinline__ unsigned highWord(unsigned long long x) {
  return __double2hiint(__longlong_as_double(x));
}
#else
inline unsigned lowWord(unsigned long long x) {
  return x;
}
inline unsigned highWord(unsigned long long x) {
  return x >> 32;
}
#endif

__device__ __forceinline__ PhiloxBlock philox(unsigned long long key, unsigned long long offset,
                                              unsigned long long block) {
  // PyTorch's offset counts words. Read the same way, it keeps these numbers apart from those that eager draws.
  unsigned a = offset >> 2, b = offset >> 34, c = block, d = block >> 32;
  unsigned key_low = key, key_high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * a, second = 0xCD9E8D57ULL * c;
    a = highWord(second) ^ b ^ key_low;
    b = lowWord(second);
    c = highWord(first) ^ d ^ key_high;
    d = lowWord(first);
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
  return {(long long)((unsigned long long)b << 32 | a), (long long)((unsigned long long)d << 32 | c)};
}

__device__ inline float boxMuller(int radius_bits, int angle_bits, bool second) {
  const float radius = sqrtf(-2.0f * logf(fmaf((unsigned)radius_bits, 0x1p-32f, 0x1p-33f)));
  const float angle = angle_bits * (3.14159265f * 0x1p-31f);
#ifdef __CUDA_ARCH__
  return radius * (second ? __cosf(angle) : __sinf(angle));
#else
  return radius * (second ? cosf(angle) : sinf(angle));
#endif
}

__device__ inline double boxMuller(int64_t radius_bits, int64_t angle_bits, bool second) {
  const double radius = sqrt(-2.0 * log(fma((double)(unsigned long long)radius_bits, 0x1p-64, 0x1p-65)));
  const double angle = angle_bits * (3.141592653589793 * 0x1p-63);
  return radius * (second ? cos(angle) : sin(angle));
}
