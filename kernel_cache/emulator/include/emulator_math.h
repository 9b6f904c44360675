// CUDA's math functions and intrinsics, over the C library. The approximate ones keep their instruction's main flaw.
#pragma once

#define TSFUSER_UNARY(name)                 \
  extern "C" double name(double) noexcept;  \
  extern "C" float name##f(float) noexcept; \
  float name(float) noexcept __asm__(#name "f");
#define TSFUSER_BINARY(name)                       \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept; \
  float name(float, float) noexcept __asm__(#name "f");

// clang-format off
TSFUSER_UNARY(acos) TSFUSER_UNARY(acosh) TSFUSER_UNARY(asin) TSFUSER_UNARY(asinh) TSFUSER_UNARY(atan)
TSFUSER_UNARY(atanh) TSFUSER_UNARY(cbrt) TSFUSER_UNARY(ceil) TSFUSER_UNARY(cos) TSFUSER_UNARY(cosh) TSFUSER_UNARY(erf)
TSFUSER_UNARY(erfc) TSFUSER_UNARY(exp) TSFUSER_UNARY(exp10) TSFUSER_UNARY(exp2) TSFUSER_UNARY(expm1)
TSFUSER_UNARY(fabs) TSFUSER_UNARY(floor) TSFUSER_UNARY(j0) TSFUSER_UNARY(j1) TSFUSER_UNARY(lgamma) TSFUSER_UNARY(log)
TSFUSER_UNARY(log10) TSFUSER_UNARY(log1p) TSFUSER_UNARY(log2) TSFUSER_UNARY(logb) TSFUSER_UNARY(nearbyint)
TSFUSER_UNARY(rint) TSFUSER_UNARY(round) TSFUSER_UNARY(sin) TSFUSER_UNARY(sinh) TSFUSER_UNARY(sqrt) TSFUSER_UNARY(tan)
TSFUSER_UNARY(tanh) TSFUSER_UNARY(tgamma) TSFUSER_UNARY(trunc) TSFUSER_UNARY(y0) TSFUSER_UNARY(y1)
TSFUSER_BINARY(atan2) TSFUSER_BINARY(copysign) TSFUSER_BINARY(fdim) TSFUSER_BINARY(fmax) TSFUSER_BINARY(fmin)
TSFUSER_BINARY(fmod) TSFUSER_BINARY(hypot) TSFUSER_BINARY(nextafter) TSFUSER_BINARY(pow) TSFUSER_BINARY(remainder)
    // clang-format on

    extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
float fma(float, float, float) noexcept __asm__("fmaf");
extern "C" double ldexp(double, int) noexcept;
extern "C" float ldexpf(float, int) noexcept;
float ldexp(float, int) noexcept __asm__("ldexpf");

#define isnan __builtin_isnan
#define isinf(x) (__builtin_isinf(x) != 0)
#define isfinite __builtin_isfinite
#define signbit(x) (__builtin_signbit(x) != 0)

template <class A, class B>
inline auto min(A a, B b) {
  return b < a || a != a ? b + A() : a;
}
template <class A, class B>
inline auto max(A a, B b) {
  return b > a || a != a ? b + A() : a;
}
inline int abs(int x) {
  return x < 0 ? -x : x;
}
inline int64_t abs(int64_t x) {
  return x < 0 ? -x : x;
}
inline float abs(float x) {
  return fabsf(x);
}
inline double abs(double x) {
  return fabs(x);
}

#define __uint_as_float(x) __builtin_bit_cast(float, uint32_t(x))
#define __float_as_uint(x) __builtin_bit_cast(uint32_t, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, int64_t(x))
#define __double_as_longlong(x) __builtin_bit_cast(int64_t, double(x))

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return uint64_t(a) * b >> 32;
}

#define __sinf sinf
#define __cosf cosf
inline float __fdividef(float x, float y) {
  return x * (fabsf(y) > 0x1p126f ? copysignf(0, y) : 1 / y);
}

// The functions that CUDA has and C has not. Each float form rounds the double one.
#define TSFUSER_CUDA_ONLY(name)   \
  inline double name(double x);   \
  inline float name##f(float x) { \
    return name(double(x));       \
  }                               \
  inline float name(float x) {    \
    return name(double(x));       \
  }                               \
  inline double name(double x)

TSFUSER_CUDA_ONLY(rsqrt) {
  return 1 / sqrt(x);
}
TSFUSER_CUDA_ONLY(normcdf) {
  return erfc(x * -0.70710678118654752) / 2;
}

TSFUSER_CUDA_ONLY(sinpi) {
  const double turn = remainder(x, 2.0);
  return copysign(sin(3.14159265358979324 * fmin(fabs(turn), 1 - fabs(turn))), turn);
}

TSFUSER_CUDA_ONLY(cospi) {
  return sinpi(0.5 - fabs(remainder(x, 2.0)));
}

TSFUSER_CUDA_ONLY(erfcx) {
  if (!(x > 5)) {
    return exp(x * x) * erfc(x);
  }
  double fraction = x;
  for (int k = 40; k > 0; --k) {
    fraction = x + k * 0.5 / fraction;
  }
  return 0.56418958354775629 / fraction;
}

// Newton's method on log(erfc), which is concave.
TSFUSER_CUDA_ONLY(erfcinv) {
  if (x > 1) {
    return -erfcinv(2 - x);
  }
  double y = sqrt(-log(x));
  for (int step = 0; step < 10 && isfinite(y); ++step) {
    y += (log(erfcx(y)) - y * y - log(x)) * erfcx(y) * 0.88622692545275801;
  }
  return y;
}

TSFUSER_CUDA_ONLY(erfinv) {
  if (!(fabs(x) < 0.5)) {
    return copysign(erfcinv(1 - fabs(x)), x);
  }
  double y = x;
  for (int step = 0; step < 6; ++step) {
    y -= (erf(y) - x) * exp(y * y) * 0.88622692545275801;
  }
  return y;
}

TSFUSER_CUDA_ONLY(normcdfinv) {
  return -1.41421356237309505 * (fabs(x - 0.5) < 0.25 ? erfinv(1 - 2 * x) : erfcinv(2 * x));
}

// The power series of a modified Bessel function. Its terms have one sign, so it is accurate until it overflows.
inline double besselSeries(double x, int order) {
  double term = order == 0 ? 1 : x / 2;
  double sum = term;
  for (int k = 1; fabs(term) > 1e-18 * fabs(sum); ++k) {
    term *= x * x / 4 / k / (k + order);
    sum += term;
  }
  return sum;
}

TSFUSER_CUDA_ONLY(cyl_bessel_i0) {
  return besselSeries(x, 0);
}
TSFUSER_CUDA_ONLY(cyl_bessel_i1) {
  return besselSeries(x, 1);
}
