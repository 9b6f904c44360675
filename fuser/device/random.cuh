#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Equal calls are merged once they are inlined, so the two halves
// of a block cost one call.

struct PhiloxBlock {
  long long low, high;
};

__device__ __forceinline__ PhiloxBlock philox(unsigned long long key, unsigned long long offset,
                                              unsigned long long block) {
  // PyTorch's offset counts words. Read the same way, it keeps these numbers apart from those that eager draws.
  unsigned a = offset >> 2, b = offset >> 34, c = block, d = block >> 32;
  unsigned key_low = key, key_high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * a, second = 0xCD9E8D57ULL * c;
    a = (unsigned)(second >> 32) ^ b ^ key_low;
    b = second;
    c = (unsigned)(first >> 32) ^ d ^ key_high;
    d = first;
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
