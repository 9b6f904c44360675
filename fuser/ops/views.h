#pragma once

// Ops that only move data. Axis numbers may be negative, to count from the end.

#include "fuser/ir/fusion.h"
#include "fuser/ir/wrap_axis.h"

namespace tsfuser {

// `function` of the coordinates among `sizes`, in FusionGuard's Fusion.
IndexMap mapOver(const Indices& sizes, const std::function<Mapped(const Indices&)>& function);
// `size` as a constant if it is below 2 now, and otherwise guarded to stay 2 or more. A declared size never becomes a
// broadcast, so one that follows from those is only guarded not to be negative.
Index settleSize(const Index& size);
// `sizes` with its -1, if it has one, worked out. Throws UserError unless they then hold `count` elements.
Indices inferSizes(Indices sizes, const Index& count);

// Another way to look at the elements of a source tensor. The functions that make one take the source's sizes, and work
// in FusionGuard's Fusion.
struct View {
  enum class Kind : uint8_t { Identity, Read, Unsqueeze, Expand };
  Kind kind = Kind::Read;
  Indices sizes;
  IndexMap map;                     // from the view's coordinates to the source's
  std::optional<IndexMap> inverse;  // unless the view shows an element twice
  int axis = 0;                     // of an Unsqueeze
};

View identityView(const Indices& source);
// `length` elements from `start` on, `step` apart. They must lie inside the source, and `step` is positive.
View sliceView(const Indices& source, int axis, const Index& start, const Index& length, const Index& step = 1);
View selectView(const Indices& source, int axis, const Index& position);
// Axis k of the view is axis order[k] of the source.
View permuteView(const Indices& source, const std::vector<int>& order);
// `sizes` hold as many elements as the source. The view may spell them in the source's own terms.
View reshapeView(const Indices& source, const Indices& sizes);
View unsqueezeView(const Indices& source, int axis);
View expandView(const Indices& source, const Indices& sizes);
// The two axes give way to a last one, along which the second coordinate is the first plus `offset`.
View diagonalView(const Indices& source, int first, int second, const Index& offset);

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

// The first position and the length of the Python slice start:stop:step of an axis of `size`.
std::pair<Index, Index> sliceBounds(const Index& size, const Index& start, const Index& stop, const Index& step);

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
