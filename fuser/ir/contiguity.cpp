#include "fuser/ir/contiguity.h"

#include <algorithm>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ir/layout.h"

namespace tsfuser {
namespace {

// The axes that are neither broadcast nor expanded.
std::vector<int> stridedAxes(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  TSFUSER_CHECK(sizes.size() == strides.size(), "there are {} sizes but {} strides", sizes.size(), strides.size());
  std::vector<int> axes;
  for (size_t k = 0; k < sizes.size(); ++k) {
    TSFUSER_CHECK(sizes[k] >= 0 && strides[k] >= 0, "axis {} has size {} and stride {}; neither may be negative", k,
                  sizes[k], strides[k]);
    if (sizes[k] != 1 && strides[k] != 0) {
      axes.push_back(static_cast<int>(k));
    }
  }
  return axes;
}

}  // namespace

Contiguity computeContiguity(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  std::vector<bool> is_broadcast(sizes.size(), true);
  for (const int axis : stridedAxes(sizes, strides)) {
    is_broadcast[axis] = false;
  }
  return layoutOf(Indices(sizes.begin(), sizes.end()), Indices(strides.begin(), strides.end()), is_broadcast)
      .contiguity;
}

std::vector<int> computeStrideOrder(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  const std::vector<int> places = stridedAxes(sizes, strides);
  std::vector<int> sorted = places;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int a, int b) { return strides[a] > strides[b]; });
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t k = 0; k < places.size(); ++k) {
    order[places[k]] = sorted[k];
  }
  return order;
}

}  // namespace tsfuser
