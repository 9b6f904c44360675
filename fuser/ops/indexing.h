#pragma once

// Ops that find their elements through tensors of integers. An index out of range fails an assertion on the device.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// The axes of `index` take the place of `axis`.
TensorView* indexSelect(TensorView* tensor, int axis, TensorView* index);
// `base` with `values` added to the elements that indexSelect would take.
TensorView* indexAdd(TensorView* base, int axis, TensorView* index, TensorView* values);

// As torch.gather: the result has the shape of `index`.
TensorView* gather(TensorView* tensor, int axis, TensorView* index);
// `base` with `values`, which have the shape of `index`, added to the elements that gather would take.
TensorView* scatterAdd(TensorView* base, int axis, TensorView* index, TensorView* values);
// The same, with `values` in place of those elements. They may also be one value, of rank 0.
TensorView* scatter(TensorView* base, int axis, TensorView* index, TensorView* values);

// NumPy's `tensor[indices]`, with null for an axis that is taken whole. The indices broadcast with one another, and a
// negative one counts from the end.
TensorView* take(TensorView* tensor, const Tensors& indices);
// `base` with `values` added to the elements that `take` would take. They broadcast to the shape of those.
TensorView* putAdd(TensorView* base, const Tensors& indices, TensorView* values);
// The same, with `values` in place of those elements.
TensorView* put(TensorView* base, const Tensors& indices, TensorView* values);
// Where the axes of the indices come in the result of `take`: in place if the indexed axes are neighbours, or else
// first.
int takenAxesPlace(const Tensors& indices);

// The form of `accumulate` that stores each value in place of adding it. Where several go to one element, any of them
// may be left, and each gets that element's gradient.
TensorView* overwrite(TensorView* base, TensorView* values, IndexMap map, const Tensors& lookups);

}  // namespace tsfuser
