#include "kernel_cache/emulator/separate_memory.h"

#include <c10/core/InferenceMode.h>

namespace tsfuser {
namespace {

// Linux gives a program no address with this bit set, on x86-64 or on AArch64.
constexpr uintptr_t kUnmappedBit = uintptr_t{1} << 55;

}  // namespace

at::Tensor inSeparateMemory(const at::Tensor& tensor) {
  const c10::InferenceMode mode(tensor.is_inference());  // a new tensor takes this flag from the mode
  void* const address = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(tensor.storage().data()) | kUnmappedBit);
  c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(), c10::DataPtr(address, c10::kCPU));
  at::Tensor stand_in = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  stand_in.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  if (tensor.requires_grad()) {
    stand_in.set_requires_grad(true);
    return tensor.is_leaf() ? stand_in : stand_in.alias();
  }
  return stand_in;
}

bool isInSeparateMemory(const at::Tensor& tensor) {
  return tensor.has_storage() && (reinterpret_cast<uintptr_t>(tensor.storage().data()) & kUnmappedBit) != 0;
}

}  // namespace tsfuser
