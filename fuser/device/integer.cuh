#pragma once

// Integer helpers that are defined for every operand. A divisor of 0 gives 0.

template <typename T>
__device__ inline T wrappingNegate(T a) {
  return (T)(0ULL - (unsigned long long)a);
}

template <typename T>
__device__ inline bool isMinusOne(T a) {
  return (long long)a == -1;
}

template <typename T>
__device__ inline T truncatedQuotient(T a, T b) {
  return b == 0 ? (T)0 : isMinusOne(b) ? wrappingNegate(a) : (T)(a / b);
}

template <typename T>
__device__ inline T truncatedRemainder(T a, T b) {
  return b == 0 || isMinusOne(b) ? (T)0 : (T)(a % b);
}

template <typename T>
__device__ inline T flooredQuotient(T a, T b) {
  const T rest = truncatedRemainder(a, b);
  return (T)(truncatedQuotient(a, b) - (rest != 0 && (rest ^ b) < 0));
}

template <typename T>
__device__ inline T flooredRemainder(T a, T b) {
  const T rest = truncatedRemainder(a, b);
  return rest != 0 && (rest ^ b) < 0 ? (T)(rest + b) : rest;
}

template <typename T>
__device__ inline T shiftLeft(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? (T)((unsigned long long)a << count) : (T)0;
}

template <typename T>
__device__ inline T shiftRight(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? (T)(a >> count) : (T)((long long)a >> 63);
}

template <typename T>
__device__ inline T integerPow(T base, T exponent) {
  if ((long long)exponent < 0) {
    return base == 1 || isMinusOne(base) ? (exponent & 1 ? base : (T)1) : (T)0;
  }
  unsigned long long result = 1;
  for (unsigned long long square = base; exponent != 0; exponent >>= 1, square *= square) {
    result *= exponent & 1 ? square : 1;
  }
  return (T)result;
}

template <typename T>
__device__ inline T greatestCommonDivisor(T a, T b) {
  a = (long long)a < 0 ? wrappingNegate(a) : a;
  b = (long long)b < 0 ? wrappingNegate(b) : b;
  while (a != 0) {
    const T rest = truncatedRemainder(b, a);
    b = a;
    a = rest;
  }
  return b;
}
