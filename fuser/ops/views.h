#pragma once

// Ops that only move data. Axis numbers may be negative, to count from the end.

#include "fuser/ops/view_maps.h"

namespace tsfuser {

// A Bool that is true where `test` of the coordinates is. It broadcasts to `sizes`.
TensorView* positionMask(const Indices& sizes, const std::function<Index(const Indices&)>& test);

TensorView* applyView(TensorView* source, const View& view);
// `source` with `values` in place of the elements that `view` shows.
TensorView* replaceView(TensorView* source, const View& view, TensorView* values);

// With Python's rules for negative and excessive bounds.
TensorView* slice(TensorView* tensor, int axis, const Index& start, const Index& stop, const Index& step = 1);
TensorView* select(TensorView* tensor, int axis, const Index& position);
TensorView* permute(TensorView* tensor, const std::vector<int>& order);
// One of `sizes` may be -1.
TensorView* reshape(TensorView* tensor, const Indices& sizes);
TensorView* unsqueeze(TensorView* tensor, int axis);
// Each of `axes` has size 1.
TensorView* squeeze(TensorView* tensor, const std::vector<int>& axes);

TensorView* flip(TensorView* tensor, const std::vector<int>& axes);
TensorView* roll(TensorView* tensor, int axis, const Index& shift);
// As Tensor.repeat: `counts` may add leading axes.
TensorView* repeat(TensorView* tensor, const Indices& counts);
// `widths` are (before, after) pairs from the last axis back, and a negative one cuts. `fill` has rank 0 and the
// tensor's type; null stands for zero.
TensorView* pad(TensorView* tensor, const Indices& widths, TensorView* fill = nullptr);
// The parts have one type, and the same sizes but along `axis`.
TensorView* cat(const Tensors& parts, int axis);
// Zeros above, or below, a diagonal of the last two axes.
TensorView* tril(TensorView* tensor, const Index& diagonal = 0);
TensorView* triu(TensorView* tensor, const Index& diagonal = 0);

}  // namespace tsfuser
