#pragma once

// A product with a sparse matrix has other code for each row, so a kernel can compute it only at constant rows. A
// tensor that is computed from such products is therefore stored by its *components*: the sets of elements that need
// the same rows. For features of the shape [edges, channels * 5], those are five sets of [edges, channels].

#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {

// Components that have the same extents, and so can be computed at the same points.
struct ComponentSet {
  Indices extents;                   // none is 1
  std::vector<IndexMap> components;  // each from a point to the coordinates of an element
};

// Sets that together hold each element of a tensor once.
struct Decomposition {
  std::vector<ComponentSet> sets;
  // The tensors whose sparse products are needed only at constant rows, if they are computed for these components.
  std::unordered_set<const TensorView*> covered;
};

// The components of `values`, a tensor of `sizes`. It is a single one unless `values` uses a sparse product.
Decomposition decompose(const TensorView& values, const Indices& sizes, const WorkEstimates& estimates);

}  // namespace tsfuser::segment
