#include "fuser/ir/extents.h"

#include <algorithm>

namespace tsfuser {

Indices extentsOf(const TensorView& tensor) {
  Indices extents;
  for (const IterDomain* axis : tensor.axes()) {
    extents.push_back(axis->extent());
  }
  return extents;
}

Indices reducedSizes(const TensorView& tensor) {
  Indices sizes;
  for (const IterDomain* axis : tensor.root()) {
    if (axis->isReduction()) {
      sizes.push_back(axis->size());
    }
  }
  return sizes;
}

Indices operandCoordinates(const Expr& view, const Indices& coordinates) {
  if (view.kind == ExprKind::Read) {
    return view.map(coordinates).coordinates;
  }
  Indices kept;
  for (size_t k = 0; k < coordinates.size(); ++k) {
    if (view.kind != ExprKind::Broadcast || !view.new_axes[k]) {
      kept.push_back(coordinates[k]);
    }
  }
  return kept;
}

Indices reducedCoordinates(const TensorView& reduction, const Indices& kept, const Indices& reduced) {
  Indices coordinates;
  auto next_kept = kept.begin();
  auto next_reduced = reduced.begin();
  for (const IterDomain* axis : reduction.root()) {
    coordinates.push_back(axis->isReduction() ? *next_reduced++ : *next_kept++);
  }
  return coordinates;
}

bool isEmpty(const Indices& sizes) {
  return std::any_of(sizes.begin(), sizes.end(), [](const Index& size) { return !holds(size > 0); });
}

double hintedProduct(const Indices& factors) {
  double result = 1;
  for (const Index& factor : factors) {
    result *= static_cast<double>(factor.hint());
  }
  return result;
}

}  // namespace tsfuser
