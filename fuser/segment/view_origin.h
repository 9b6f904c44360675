#pragma once

#include "fuser/ir/tensor_view.h"

namespace tsfuser::segment {

// Where the elements of a view come from: at the point `variables`, the view shows `source` at `coordinates`.
struct ViewOrigin {
  Indices variables;
  const TensorView* source;
  Indices coordinates;
};

// Follows the views that `tensor` is made by, down to the first tensor that is no view or that `stops` at.
ViewOrigin traceViews(const TensorView& tensor, const std::function<bool(const TensorView*)>& stops);

}  // namespace tsfuser::segment
