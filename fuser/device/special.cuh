#pragma once

// Floating-point functions that CUDA lacks, and that few kernels need.

__device__ inline float truncatedModulo(float a, float b) {
  return fmodf(a, b);
}
__device__ inline double truncatedModulo(double a, double b) {
  return fmod(a, b);
}
__device__ inline float nearestWhole(float x) {
  return rintf(x);
}
__device__ inline double nearestWhole(double x) {
  return rint(x);
}

template <typename T>
__device__ inline T flooredModulo(T a, T b) {
  const T rest = truncatedModulo(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// As Python's `//`: exact at and next to whole quotients, where floor(a / b) is not.
template <typename T>
__device__ inline T flooredDivide(T a, T b) {
  const T rest = truncatedModulo(a, b);
  const T whole = nearestWhole((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return b == 0 ? a / b : whole == 0 ? (T)0 * a / b : whole;
}

// Reflects negative arguments, steps up to 10, and ends with the asymptotic series.
__device__ inline double digamma(double x) {
  double sum = 0;
  if (x < 0) {
    const double fraction = x - trunc(x);
    sum = fraction == 0 ? fraction / fraction : -3.141592653589793 / tan(3.141592653589793 * fraction);
    x = 1 - x;
  }
  for (; x < 10; x += 1) {
    sum -= 1 / x;
  }
  const double z = 1 / (x * x);
  const double far = 1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760 - z * (1.0 / 12)));
  return sum + log(x) - 0.5 / x - z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * far)));
}
