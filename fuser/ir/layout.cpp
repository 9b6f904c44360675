#include "fuser/ir/layout.h"

namespace tsfuser {
namespace {

// The stride of an axis that is dense with the axis of `size` and `stride` inside it. As in PyTorch, an empty axis
// counts as one element.
Index strideOutside(const Index& size, const Index& stride) {
  return size == 0 ? stride : stride * size;
}

}  // namespace

Layout layoutOf(const Indices& sizes, Indices strides, const std::vector<bool>& is_broadcast) {
  Contiguity contiguity(sizes.size());
  Index dense_stride = 1;
  for (size_t k = sizes.size(); k-- > 0;) {
    if (is_broadcast[k]) {
      strides[k] = 0;
    } else {
      contiguity[k] = strides[k] == dense_stride;
      dense_stride = strideOutside(sizes[k], strides[k]);
    }
  }
  return {std::move(strides), std::move(contiguity)};
}

Indices stridesInOrder(const Indices& sizes, const std::vector<int>& order) {
  Indices strides(sizes.size());
  Index dense_stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides.at(*axis) = dense_stride;
    dense_stride = strideOutside(sizes.at(*axis), dense_stride);
  }
  return strides;
}

}  // namespace tsfuser
