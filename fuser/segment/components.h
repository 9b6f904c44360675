#pragma once

// A tensor that has components (see fuser/einsum/component_indices.h) is stored one component at a time. For features
// of the shape [edges, channels * 5], those are five sets of [edges, channels], which can then share a kernel.

#include "fuser/einsum/component_indices.h"

namespace tsfuser::segment {

// Components that have the same extents, and so can be computed at the same points.
struct ComponentSet {
  Indices extents;                   // none is 1
  std::vector<IndexMap> components;  // each from a point to the coordinates of an element
};

// Sets that together hold each element of a tensor once.
using Decomposition = std::vector<ComponentSet>;

// The components of `values`, a tensor of `sizes`. None if it has none, or if no division makes the rows of its sparse
// products constants.
std::optional<Decomposition> decompose(const TensorView& values, const Indices& sizes, ComponentIndices& indices);
// All of the tensor as one component, or one for each row if it is a sparse product itself.
Decomposition undivided(const TensorView& values, const Indices& sizes);

}  // namespace tsfuser::segment
