// A few rows times a large matrix, one column for each team of warps. See kernel_cache/builtin/row_queue.h.
#pragma once

#include "tsfuser/base.cuh"

// Both factors run along their sums, in whole aligned vectors.
template <class T>
struct RowProduct {
  Global<const T> left;
  Global<const T> right;
  Global<const T> addend;
  Global<T> result;
  int32_t rows;
  int32_t columns;
  int32_t depth;
  int32_t left_stride;
  int32_t right_stride;
  int32_t addend_stride;  // negative if there is no addend
  int32_t team_bits;      // the logarithm of the number of warps that share a column
  int32_t first_block;
};

__device__ __forceinline__ void narrow(float x, float& result) { result = x; }
__device__ __forceinline__ void narrow(float x, Half& result) { result = toHalf(x); }
__device__ __forceinline__ void narrow(float x, BFloat16& result) { result = toBFloat16(x); }

// `product` has at most `Rows` rows. A thread has `Loads` vectors of each row and of its column in flight.
template <int Rows, int Loads, int Warps, class T>
__device__ __forceinline__ void multiplyRows(const RowProduct<T>& product) {
  constexpr int kLanes = 32;
  constexpr int kWidth = 16 / sizeof(T);
  __shared__ float warp_sums[Warps * Rows];

  const int32_t thread = threadIdx.x;
  const int32_t team_threads = kLanes << product.team_bits;
  const int32_t block_columns = Warps >> product.team_bits;
  const int32_t first_column = (int32_t(blockIdx.x) - product.first_block) * block_columns;
  const int32_t column = first_column + (thread / kLanes >> product.team_bits);
  const int32_t end = column < product.columns ? product.depth : 0;
  const int32_t step = team_threads * kWidth;

  float sums[Rows] = {};
  for (int32_t start = (thread & (team_threads - 1)) * kWidth; start < end; start += Loads * step) {
    T right[Loads][kWidth] = {};
    T left[Loads][Rows][kWidth] = {};
#pragma unroll
    for (int k = 0; k < Loads; ++k) {
      const int32_t at = start + k * step;
      if (at < end) {
        loadVector<kWidth>(right[k], product.right, column * product.right_stride + at);
      }
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        if (at < end && row < product.rows) {
          loadVector<kWidth>(left[k][row], product.left, row * product.left_stride + at);
        }
      }
    }
#pragma unroll
    for (int k = 0; k < Loads; ++k) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) {
          sums[row] = fmaf(toFloat(left[k][row][lane]), toFloat(right[k][lane]), sums[row]);
        }
      }
    }
  }

  // The first threads finish one result each. The addend's load is hidden behind the sums across lanes.
  const int32_t own_row = thread / Warps;
  const int32_t place = thread % Warps;
  const int32_t own_column = first_column + place;
  const bool has_result = own_row < product.rows && place < block_columns && own_column < product.columns;
  const bool has_addend = has_result && product.addend_stride >= 0;
  float total = has_addend ? toFloat(product.addend[own_column * product.addend_stride]) : 0;
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      sums[row] += shuffleXor(sums[row], distance);
    }
    if (thread % kLanes == 0) {
      warp_sums[thread / kLanes * Rows + row] = sums[row];
    }
  }
  __syncthreads();
  if (has_result) {
    for (int32_t warp = place << product.team_bits; warp < (place + 1) << product.team_bits; ++warp) {
      total += warp_sums[warp * Rows + own_row];
    }
    narrow(total, product.result[own_row * product.columns + own_column]);
  }
}
