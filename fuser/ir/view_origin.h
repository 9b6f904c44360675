#pragma once

#include "fuser/ir/tensor_view.h"

namespace tsfuser {

// Where the elements of a view come from: at the point `variables`, the view shows `source` at `coordinates`.
struct ViewOrigin {
  Indices variables;
  const TensorView* source;
  Indices coordinates;
};

// Follows the views that `tensor` is made by, down to the first tensor that is no view or that `stops` at.
ViewOrigin traceViews(const TensorView& tensor, const std::function<bool(const TensorView*)>& stops);

// The first tensor behind `tensor`, or itself, that is neither a view nor a cast.
const TensorView* withoutViewsAndCasts(const TensorView* tensor);

// Whether `tensor` is a view of one that has `dtype`, or that is a cast of such a one.
bool isWidenedFrom(const TensorView& tensor, DataType dtype);

// The strides and the offset of a view.
struct StridedAddress {
  Indices strides;
  Index offset;
};

// Those of the view that `origin` describes, if its source has `strides`. None unless the address is linear in the
// view's coordinates and no stride is negative.
std::optional<StridedAddress> stridedAddress(const ViewOrigin& origin, const Indices& strides);

}  // namespace tsfuser
