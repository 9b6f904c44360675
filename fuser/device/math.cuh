#pragma once

// Floating-point helpers. Those named `fast` are for results that are rounded to 16 bits.

#ifdef __CUDA_ARCH__
#define TSFUSER_PTX(name, instruction, exact) \
  __device__ inline float name(float x) {     \
    asm(instruction " %0, %0;" : "+f"(x));    \
    return x;                                 \
  }
#else
#define TSFUSER_PTX(name, instruction, exact) \
  __device__ inline float name(float x) {     \
    return exact;                             \
  }
#endif

TSFUSER_PTX(fastExp2, "ex2.approx.ftz.f32", exp2f(x))
TSFUSER_PTX(fastLog2, "lg2.approx.f32", log2f(x))
TSFUSER_PTX(fastSqrt, "sqrt.approx.f32", sqrtf(x))
TSFUSER_PTX(fastReciprocal, "rcp.approx.f32", 1.0f / x)
TSFUSER_PTX(fastReciprocalOfNormal, "rcp.approx.ftz.f32", 1.0f / x)
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 750
TSFUSER_PTX(fastTanh, "tanh.approx.f32", tanhf(x))
#else
__device__ inline float fastTanh(float x) {
  return tanhf(x);
}
#endif

// Unlike __fdividef, it is right for the largest divisors too.
__device__ inline float fastDivide(float a, float b) {
#ifdef __CUDA_ARCH__
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a / b;
#endif
}

__device__ inline float fastExp(float x) {
  return fastExp2(x * 1.44269504f);
}
__device__ inline float fastSigmoid(float x) {
  return fastReciprocalOfNormal(1.0f + fastExp2(x * -1.44269504f));
}

// Near 0 the hardware's error is too large beside the result, and three terms of the series are good to 1e-5.
__device__ inline float fastExpm1(float x) {
  return fabsf(x) < 0.03125f ? x * fmaf(fmaf(x, 0.166666667f, 0.5f), x, 1.0f) : fastExp(x) - 1.0f;
}
__device__ inline float fastLog1p(float x) {
  return fabsf(x) < 0.03125f ? x * fmaf(fmaf(x, 0.333333333f, -0.5f), x, 1.0f) : fastLog2(1.0f + x) * 0.693147181f;
}

// log2(erfc(t / sqrt(2))) / t, from a minimax fit over 0 to 6 that keeps falling beyond. It is good to 2e-5.
__device__ inline float normalTailSlope(float t) {
  float p = fmaf(-1.30621744e-6f, t, 5.1291701e-5f);
  p = fmaf(fmaf(fmaf(p, t, -8.52517647e-4f), t, 8.21949264e-3f), t, -0.0534241655f);
  return fmaf(fmaf(p, t, -0.45892055f), t, -1.15111954f);
}

__device__ inline float fastNormalCdf(float x) {
  const float tail = fastExp2(fmaf(normalTailSlope(fabsf(x)), fabsf(x), -1.0f));
  return x < 0 ? tail : 1.0f - tail;
}

__device__ inline float fastErf(float x) {
  const float t = fabsf(x) * 1.41421356f;
  const float far = copysignf(1.0f - fastExp2(normalTailSlope(t) * t), x);
  return t < 0.01f ? x * 1.12837917f : far;
}

__device__ inline double maximum(double a, double b) {
  return a > b || a != a ? a : b;
}
__device__ inline double minimum(double a, double b) {
  return a < b || a != a ? a : b;
}

__device__ inline float maximum(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

__device__ inline float minimum(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// The hardware's own conversions, which are defined out of range too.
#ifdef __CUDA_ARCH__
__device__ inline int toInt32(float x) {
  return __float2int_rz(x);
}
__device__ inline int toInt32(double x) {
  return __double2int_rz(x);
}
__device__ inline long long toInt64(float x) {
  return __float2ll_rz(x);
}
__device__ inline long long toInt64(double x) {
  return __double2ll_rz(x);
}
#else
inline int toInt32(double x) {
  return x > -2147483649.0 && x < 2147483648.0 ? (int)x : -2147483647 - 1;
}
inline long long toInt64(double x) {
  return fabs(x) < 9223372036854775808.0 ? (long long)x : -9223372036854775807 - 1;
}
#endif

// The exponent is a constant below 32, so the loop folds away.
template <typename T>
__device__ inline T wholePow(T x, int exponent) {
  T result = 1;
#pragma unroll
  for (int bit = 16; bit > 0; bit >>= 1) {
    result = exponent & bit ? result * result * x : result * result;
  }
  return result;
}

__device__ inline int orderKey(float x) {
  const int bits = (int)bitsOf(x);
  return x != x ? 0x7fffffff : bits < 0 ? -(bits & 0x7fffffff) : bits;
}
