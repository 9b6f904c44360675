#include "kernel_cache/program/result_view.h"

#include <c10/core/GradMode.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

namespace tsfuser {
namespace {

// Lists the axes from outermost to innermost, and tells whether they cover their elements with no gap or overlap.
bool findDenseOrder(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::DimVector& order) {
  order.resize(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_dense = [&] {
    int64_t dense_stride = 1;
    return std::all_of(order.rbegin(), order.rend(), [&](int64_t axis) {
      return sizes[axis] == 1 || strides[axis] == std::exchange(dense_stride, dense_stride * sizes[axis]);
    });
  };
  if (!is_dense()) {
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  }
  return is_dense();
}

at::Tensor permuted(const at::Tensor& tensor, const at::DimVector& order) {
  return std::is_sorted(order.begin(), order.end()) ? tensor : tensor.permute(order);
}

// The backward of as_strided fills and copies a whole tensor, but those of permute and view launch nothing.
std::optional<at::Tensor> rearranged(const at::Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::DimVector from;
  at::DimVector to;
  if (c10::multiply_integers(sizes) != base.numel() || !findDenseOrder(base.sizes(), base.strides(), from) ||
      !findDenseOrder(sizes, strides, to)) {
    return std::nullopt;
  }
  at::DimVector sorted_sizes;
  at::DimVector places(sizes.size());
  for (const int64_t axis : to) {
    places[axis] = static_cast<int64_t>(sorted_sizes.size());
    sorted_sizes.push_back(sizes[axis]);
  }
  return permuted(permuted(base, from).view(sorted_sizes), places);
}

}  // namespace

at::Tensor takeView(const at::Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset,
                    bool detached) {
  if (detached) {
    return base.detach().as_strided(sizes, strides, base.storage_offset() + offset).detach();
  }
  if (offset == 0 && base.requires_grad() && c10::GradMode::is_enabled()) {
    if (std::optional<at::Tensor> view = rearranged(base, sizes, strides)) {
      return *std::move(view);
    }
  }
  return base.as_strided(sizes, strides, base.storage_offset() + offset);
}

}  // namespace tsfuser
