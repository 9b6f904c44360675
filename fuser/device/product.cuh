// One block's tile of a small matrix product. See kernel_cache/builtin/product_queue.h.
#pragma once

#include "tsfuser/base.cuh"

constexpr int kProductThreads = 128;
constexpr int kTileRows = 32;
constexpr int kTileColumns = 64;
constexpr int kTileDepth = 32;
// A thread sums a square of the tile with this side.
constexpr int kSquare = 4;

// A batch of matrices. Its lines are the rows of a left factor and the columns of a right one, and the sum runs along
// its depth.
template <class T>
struct Factor {
  Global<const T> elements;
  int32_t lines;
  int32_t batch_stride;
  int32_t line_stride;
  int32_t depth_stride;
};

template <class T>
struct Product {
  Factor<T> left;
  Factor<T> right;
  Global<const T> addend;
  Global<T> result;
  int32_t depth;
  int32_t addend_stride;  // negative if there is no addend
  int32_t first_block;
};

// One thread's share of `Lines` lines of a factor, on its way from global to shared memory. Neighbouring threads take
// neighbouring addresses, whichever way the factor lies.
template <class T, int Lines>
struct Slab {
  static constexpr int kCount = Lines * kTileDepth / kProductThreads;
  // The padding keeps vectors aligned, and spreads a warp's 8 depths over all banks.
  static constexpr int kPitch = Lines + 4;

  template <bool AlongDepth>
  __device__ __forceinline__ static int lineOf(int k) {
    return AlongDepth ? threadIdx.x / 8 + k / 4 * (kProductThreads / 8) : threadIdx.x % Lines;
  }
  template <bool AlongDepth>
  __device__ __forceinline__ static int depthOf(int k) {
    return AlongDepth ? threadIdx.x % 8 + k % 4 * 8 : threadIdx.x / Lines + k * (kProductThreads / Lines);
  }

  template <bool AlongDepth>
  __device__ __forceinline__ void load(const Factor<T>& factor, int32_t origin, int32_t lines, int32_t depth) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const int line = lineOf<AlongDepth>(k);
      const int at = depthOf<AlongDepth>(k);
      values[k] = line < lines && at < depth
                      ? factor.elements[origin + line * factor.line_stride + (AlongDepth ? at : at * factor.depth_stride)]
                      : T(0);
    }
  }
  __device__ __forceinline__ void load(const Factor<T>& factor, int32_t origin, int32_t lines, int32_t depth) {
    factor.depth_stride == 1 ? load<true>(factor, origin, lines, depth) : load<false>(factor, origin, lines, depth);
  }

  template <bool AlongDepth>
  __device__ __forceinline__ void store(T (&shared)[kTileDepth * kPitch]) const {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      shared[depthOf<AlongDepth>(k) * kPitch + lineOf<AlongDepth>(k)] = values[k];
    }
  }
  __device__ __forceinline__ void store(const Factor<T>& factor, T (&shared)[kTileDepth * kPitch]) const {
    factor.depth_stride == 1 ? store<true>(shared) : store<false>(shared);
  }

  T values[kCount];
};

template <class T>
__device__ __forceinline__ void multiplyTile(const Product<T>& product) {
  using Left = Slab<T, kTileRows>;
  using Right = Slab<T, kTileColumns>;
  __shared__ __align__(16) T left_tile[kTileDepth * Left::kPitch];
  __shared__ __align__(16) T right_tile[kTileDepth * Right::kPitch];
  const Factor<T>& left = product.left;
  const Factor<T>& right = product.right;

  const uint32_t across = (right.lines + kTileColumns - 1) / kTileColumns;
  const uint32_t down = (left.lines + kTileRows - 1) / kTileRows;
  const uint32_t tile = blockIdx.x - product.first_block;
  const int32_t batch = tile / across / down;
  const int32_t top = tile / across % down * kTileRows;
  const int32_t side = tile % across * kTileColumns;
  const int32_t rows = left.lines - top;
  const int32_t columns = right.lines - side;
  const int32_t left_origin = batch * left.batch_stride + top * left.line_stride;
  const int32_t right_origin = batch * right.batch_stride + side * right.line_stride;

  // A warp has 4 by 8 squares, so that it reads each of its vectors from shared memory in one pass.
  const int row = (threadIdx.x / 8 % 4 + threadIdx.x / 64 * 4) * kSquare;
  const int column = (threadIdx.x % 8 + threadIdx.x / 32 % 2 * 8) * kSquare;
  const bool has_work = row < rows && column < columns;

  T sums[kSquare][kSquare] = {};
  Left next_left;
  Right next_right;
  next_left.load(left, left_origin, rows, product.depth);
  next_right.load(right, right_origin, columns, product.depth);
  for (int32_t done = kTileDepth;; done += kTileDepth) {
    next_left.store(left, left_tile);
    next_right.store(right, right_tile);
    __syncthreads();
    const int32_t remaining = product.depth - done;
    if (remaining > 0) {
      next_left.load(left, left_origin + done * left.depth_stride, rows, remaining);
      next_right.load(right, right_origin + done * right.depth_stride, columns, remaining);
    }
    for (int part = 0; has_work && part < kTileDepth && part < kTileDepth + remaining; part += 8) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        T a[kSquare];
        T b[kSquare];
        loadVector<kSquare>(a, left_tile, (part + k) * Left::kPitch + row);
        loadVector<kSquare>(b, right_tile, (part + k) * Right::kPitch + column);
#pragma unroll
        for (int i = 0; i < kSquare; ++i) {
#pragma unroll
          for (int j = 0; j < kSquare; ++j) {
            sums[i][j] += a[i] * b[j];
          }
        }
      }
    }
    if (remaining <= 0) {
      break;
    }
    __syncthreads();
  }

#pragma unroll
  for (int j = 0; j < kSquare; ++j) {
    if (product.addend_stride >= 0 && column + j < columns) {
      const T addend = product.addend[(side + column + j) * product.addend_stride];
#pragma unroll
      for (int i = 0; i < kSquare; ++i) {
        sums[i][j] += addend;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kSquare; ++i) {
    if (!has_work || row + i >= rows) {
      break;
    }
    const int32_t first = (batch * left.lines + top + row + i) * right.lines + side + column;
    if (right.lines % kSquare == 0) {
      storeVector<kSquare>(product.result, first, sums[i]);
      continue;
    }
#pragma unroll
    for (int j = 0; j < kSquare; ++j) {
      if (column + j < columns) {
        product.result[first + j] = sums[i][j];
      }
    }
  }
}
