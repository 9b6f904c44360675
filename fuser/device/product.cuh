// Small matrix products, a tile for each block. See kernel_cache/builtin/product_queue.h.
#pragma once

#include "tsfuser/base.cuh"

constexpr int kTileSide = 32;
// A thread sums a square of the tile. The threads that cover the tile once are a team, and a block's teams share the
// terms of each sum, so that even a lone block has several warps to hide one another's waits.
constexpr int kSquare = 4;
constexpr int kTeam = kTileSide * kTileSide / (kSquare * kSquare);
constexpr int kTermsPerTeam = 16;  // from one slab of the factors
// The padding keeps vectors aligned, and spreads a warp's 8 depths over all banks.
constexpr int kPitch = kTileSide + 4;

// An integer that takes a whole slot of the kernel's arguments, as a pointer does.
union Integer {
  int32_t value;
  Global<const char> room;
};

// A batch of matrices. Its lines are the rows of a left factor and the columns of a right one, and the sum runs along
// its depth.
template <class T>
struct Factor {
  Global<const T> elements;
  Integer lines;
  Integer batch_stride;
  Integer line_stride;
  Integer depth_stride;
};

template <class T>
struct Product {
  Factor<T> left;
  Factor<T> right;
  Global<const T> addend;
  Global<T> result;
  Integer depth;
  Integer addend_stride;  // negative if there is no addend
};

template <class T, int Count>
struct Products {
  Integer first_blocks[Count];
  Product<T> products[Count];
};

// One thread's share of the slabs of a factor, on their way from global to shared memory. Neighbouring threads take
// neighbouring addresses, whichever way the factor lies.
template <class T, int Teams>
class SlabMover {
 public:
  static constexpr int kDepth = Teams * kTermsPerTeam;

  // The tile starts at line `first` of matrix `batch`.
  __device__ __forceinline__ SlabMover(const Factor<T>& factor, int32_t batch, int32_t first)
      : elements_(factor.elements), depth_stride_(factor.depth_stride.value) {
    const bool along_depth = depth_stride_ == 1;
    constexpr int kRun = kDepth / kCount;
    const int line = along_depth ? threadIdx.x / kRun : threadIdx.x % kTileSide;
    depth_ = along_depth ? threadIdx.x % kRun : threadIdx.x / kTileSide;
    place_ = depth_ * kPitch + line;
    has_line_ = first + line < factor.lines.value;
    origin_ = has_line_ ? batch * factor.batch_stride.value + (first + line) * factor.line_stride.value : 0;
  }

  // Loads the slab that starts at `start`, of a sum of `depth` terms.
  __device__ __forceinline__ void load(int32_t start, int32_t depth) {
    const int32_t end = has_line_ ? depth : 0;
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const int32_t at = start + depth_ + k * (kDepth / kCount);
      values_[k] = at < end ? elements_[origin_ + at * depth_stride_] : T(0);
    }
  }

  __device__ __forceinline__ void store(T* slab) const {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      slab[place_ + k * (kDepth / kCount) * kPitch] = values_[k];
    }
  }

 private:
  static constexpr int kCount = kTileSide * kTermsPerTeam / kTeam;

  Global<const T> elements_;
  int32_t depth_stride_;
  int32_t depth_;
  int32_t place_;
  int32_t origin_;
  bool has_line_;
  T values_[kCount];
};

template <class T, int Teams>
__device__ __forceinline__ void multiplyTile(const Product<T>& product, uint32_t tile) {
  constexpr int kDepth = SlabMover<T, Teams>::kDepth;
  constexpr int kRight = kDepth * kPitch;
  // First a slab of each factor, and in the end each team's sums.
  __shared__ __align__(16) T shared[2 * kRight];

  const int32_t rows = product.left.lines.value;
  const int32_t columns = product.right.lines.value;
  const int32_t depth = product.depth.value;
  const uint32_t across = (columns + kTileSide - 1) / kTileSide;
  const uint32_t down = (rows + kTileSide - 1) / kTileSide;
  const int32_t batch = tile / across / down;
  const int32_t top = tile / across % down * kTileSide;
  const int32_t side = tile % across * kTileSide;
  SlabMover<T, Teams> left(product.left, batch, top);
  SlabMover<T, Teams> right(product.right, batch, side);
  left.load(0, depth);
  right.load(0, depth);
  const int32_t own_column = side + threadIdx.x % kTileSide;
  const int32_t addend_stride = product.addend_stride.value;
  const T addend = addend_stride >= 0 && own_column < columns ? product.addend[own_column * addend_stride] : T(0);

  const int team = threadIdx.x / kTeam;
  const int row = threadIdx.x % kTeam / (kTileSide / kSquare) * kSquare;
  const int column = threadIdx.x % (kTileSide / kSquare) * kSquare;
  const bool has_square = top + row < rows && side + column < columns;
  T sums[kSquare][kSquare] = {};
  for (int32_t start = 0; start < depth; start += kDepth) {
    left.store(shared);
    right.store(shared + kRight);
    __syncthreads();
    if (start + kDepth < depth) {
      left.load(start + kDepth, depth);
      right.load(start + kDepth, depth);
    }
    if (has_square && start + team * kTermsPerTeam < depth) {
#pragma unroll
      for (int k = 0; k < kTermsPerTeam; ++k) {
        T a[kSquare];
        T b[kSquare];
        loadVector<kSquare>(a, shared, (team * kTermsPerTeam + k) * kPitch + row);
        loadVector<kSquare>(b, shared, kRight + (team * kTermsPerTeam + k) * kPitch + column);
#pragma unroll
        for (int i = 0; i < kSquare; ++i) {
#pragma unroll
          for (int j = 0; j < kSquare; ++j) {
            sums[i][j] += a[i] * b[j];
          }
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kSquare; ++i) {
    storeVector<kSquare>(shared, (team * kTileSide + row + i) * kTileSide + column, sums[i]);
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kSquare * kSquare / Teams; ++k) {
    const int element = k * Teams * kTeam + threadIdx.x;
    const int32_t own_row = top + element / kTileSide;
    if (own_row < rows && own_column < columns) {
      T total = shared[element];
#pragma unroll
      for (int other = 1; other < Teams; ++other) {
        total += shared[other * kTileSide * kTileSide + element];
      }
      product.result[(batch * rows + own_row) * columns + own_column] = total + addend;
    }
  }
}

// A block takes a tile of the last product that does not start after it.
template <int Teams, class T, int Count>
__device__ __forceinline__ void multiplyTiles(const Products<T, Count>& all) {
  int chosen = 0;
#pragma unroll
  for (int k = 1; k < Count; ++k) {
    chosen += int32_t(blockIdx.x) >= all.first_blocks[k].value ? 1 : 0;
  }
  multiplyTile<T, Teams>(all.products[chosen], blockIdx.x - all.first_blocks[chosen].value);
}
