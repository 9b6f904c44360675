#pragma once

#include <ATen/core/TensorBody.h>

namespace tsfuser {

// A true view of `base`, with its version counter and its gradients. `offset` counts from the first element of `base`.
at::Tensor takeView(const at::Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset,
                    bool detached);

}  // namespace tsfuser
