#pragma once

// The sizes of views, and the maps between their coordinates and their sources'. views.h applies them to tensors.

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

// The first position and the length of the Python slice start:stop:step of an axis of `size`.
std::pair<Index, Index> sliceBounds(const Index& size, const Index& start, const Index& stop, const Index& step);

}  // namespace tsfuser
