#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>

namespace tsfuser {

// Makes copies that have their originals' strides and overlap one another as the originals do. They need no gradients.
class TensorCopier {
 public:
  at::Tensor copyOf(const at::Tensor& original);

 private:
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages_;
};

}  // namespace tsfuser
