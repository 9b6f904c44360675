#pragma once

#include <ATen/core/ivalue.h>

namespace tsfuser {

// A result of a call that is a view of an argument, or of a tensor that the call has made.
struct ResultView {
  const at::Tensor* base = nullptr;
  c10::IntArrayRef sizes;
  c10::IntArrayRef strides;
  int64_t offset = 0;  // in elements, from the first of `base`
  bool detached = false;
  size_t position = 0;  // among the results
};

// Puts true views into `results`, which share the version counters of their bases and pass gradients to them.
void takeViews(c10::ArrayRef<ResultView> views, c10::SmallVectorImpl<c10::IValue>& results);

}  // namespace tsfuser
