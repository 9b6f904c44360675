#include "kernel_cache/host_tensor.h"

#include <algorithm>

#include "fuser/error.h"
#include "kernel_cache/emulator/separate_memory.h"

namespace tsfuser {

bool isHostReadable(const c10::IValue& value) {
  if (value.isList()) {
    return std::all_of(value.toListRef().begin(), value.toListRef().end(), isHostReadable);
  }
  if (!value.isTensor() || !value.toTensor().defined()) {
    return true;
  }
  const at::Tensor& tensor = value.toTensor();
  return tensor.is_cpu() && tensor.layout() == c10::kStrided && tensor.dim() == 0 && !isInSeparateMemory(tensor);
}

c10::Scalar scalarOf(const c10::IValue& value) {
  if (!value.isTensor()) {
    return value.toScalar();
  }
  TSFUSER_ASSERT(isHostReadable(value), "the host reads a tensor that is on the device");
  // Tensor::item goes through the dispatcher, which takes longer than a launch's other host work.
  const at::Tensor& tensor = value.toTensor();
  switch (tensor.scalar_type()) {
    case c10::kLong:
      return *tensor.const_data_ptr<int64_t>();
    case c10::kDouble:
      return *tensor.const_data_ptr<double>();
    case c10::kFloat:
      return *tensor.const_data_ptr<float>();
    default:
      return tensor.item();
  }
}

}  // namespace tsfuser
