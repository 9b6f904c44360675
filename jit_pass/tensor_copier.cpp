#include "jit_pass/tensor_copier.h"

#include <c10/core/InferenceMode.h>

#include "kernel_cache/arguments/signature.h"

namespace tsfuser {

at::Tensor TensorCopier::copyOf(const at::Tensor& original) {
  // A normal tensor's copy can be written outside inference mode too, wherever it was made.
  const c10::InferenceMode mode(original.is_inference());
  const at::Tensor tensor = original.detach();
  if (!isPlain(tensor)) {
    return tensor.clone();
  }
  c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
  if (!storage) {
    storage = tensor.new_empty({0}, c10::kByte).set_(tensor.storage()).clone().storage();
  }
  return tensor.new_empty({0}).set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
}

}  // namespace tsfuser
