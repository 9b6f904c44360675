#pragma once

// Small matrix products, several to a launch. cuBLAS takes the host three times as long as a launch for each product,
// and a small one leaves most of the device idle. The kernel is in fuser/device/product.cuh.

#include "kernel_cache/device.h"

namespace tsfuser {

// A batch of products of float32 or float64 matrices, with a dense result. Strides are in elements.
struct SmallProduct {
  // The lines of a left factor are its rows, and those of a right one its columns.
  struct Factor {
    uint64_t address = 0;
    int64_t lines = 0;
    int64_t batch_stride = 0;
    int64_t line_stride = 0;
    int64_t depth_stride = 0;
  };

  // Whether the kernel can take it, and is likely to be faster than cuBLAS, the host's time included.
  bool suits(const DeviceProperties& device) const;

  int64_t batch = 1;
  int64_t depth = 0;  // the length of the sum
  Factor left;
  Factor right;
  uint64_t addend = 0;  // the address of a row that is added to each of the result's
  std::optional<int64_t> addend_stride;
  uint64_t result = 0;
};

// Null unless `dtype` is float32 or float64.
std::shared_ptr<const CompiledKernel> productKernel(Device& device, c10::ScalarType dtype);

// Collects products that do not depend on one another, until they are launched together.
class ProductQueue {
 public:
  static constexpr size_t kCapacity = 8;

  bool isEmpty() const { return products_.empty(); }
  // Whether a product for this kernel can join those that wait.
  bool hasRoomFor(const CompiledKernel& kernel) const;
  void push(const SmallProduct& product, const CompiledKernel& kernel, c10::ScalarType dtype);
  // Queues all that wait on the current stream.
  void launch(const DeviceProperties& device);

 private:
  c10::SmallVector<SmallProduct, kCapacity> products_;
  const CompiledKernel* kernel_ = nullptr;
  int64_t element_bytes_ = 0;
};

}  // namespace tsfuser
