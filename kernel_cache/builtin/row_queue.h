#pragma once

// Linear layers over a few rows, as in decoding or streaming, several to a launch. Such a product only has to read its
// weight once, which takes less time than a call of cuBLAS does. Layers with a common input thus become one product
// without a joint copy of their weights, which a later write would leave stale. The kernel is in
// fuser/device/row_product.cuh.

#include "kernel_cache/device.h"

namespace tsfuser {

// A product with a dense result. Both factors have a stride of 1 along the sum, and the other strides are in elements.
struct RowProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // the length of the sum
  int64_t left_stride = 0;
  int64_t right_stride = 0;
  std::optional<int64_t> addend_stride = std::nullopt;
  uint64_t left = 0;
  uint64_t right = 0;
  uint64_t addend = 0;
  uint64_t result = 0;
};

class RowKernel {
 public:
  // The kernel for products like `example`, or null if they are better left to cuBLAS. Its addresses do not count.
  static std::shared_ptr<const RowKernel> findFor(const RowProduct& example, bool has_fixed_rows, c10::ScalarType dtype,
                                                  Device& device);

  // Whether it can take the product, and is likely to be faster than cuBLAS. The result's address does not count.
  bool takes(const RowProduct& product) const;

 private:
  friend class RowQueue;

  std::shared_ptr<const CompiledKernel> code_;
  int64_t rows_ = 0;
  int64_t element_bytes_ = 0;
  int64_t most_terms_ = 0;
};

// Collects products that do not depend on one another, until they are launched together.
class RowQueue {
 public:
  static constexpr size_t kCapacity = 4;

  bool isEmpty() const { return products_.empty(); }
  bool hasRoomFor(const RowKernel& kernel) const;
  void push(const RowProduct& product, const RowKernel& kernel);
  // Queues all that wait on the current stream.
  void launch();

 private:
  c10::SmallVector<RowProduct, kCapacity> products_;
  const RowKernel* kernel_ = nullptr;
};

}  // namespace tsfuser
