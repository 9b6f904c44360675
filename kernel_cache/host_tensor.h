#pragma once

// The one way in which the host reads a tensor.

#include <ATen/core/ivalue.h>

namespace tsfuser {

// PyTorch lets such a tensor stand beside those of any device, as it does a number.
inline bool isCpuScalar(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.dim() == 0;
}

// Whether the host may read all of `value`. Each tensor in it must be a dense 0-dim tensor in host memory, or
// undefined.
bool isHostReadable(const c10::IValue& value);

// A number, or the element of a tensor that the host may read. Throws InternalError for any other tensor.
c10::Scalar scalarOf(const c10::IValue& value);

}  // namespace tsfuser
