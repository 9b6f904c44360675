#include "kernel_cache/program/row_steps.h"

#include "fuser/ops/library.h"

namespace tsfuser {
namespace {

// `value` gives the number for a size or a stride of the operands.
template <typename Tensor, typename Value>
std::optional<RowProduct> describe(const std::vector<Tensor>& operands, const Value& value) {
  const Tensor& left = operands[0];
  const Tensor& right = operands[1];
  if (left.sizes.size() != 2 || value(left.strides[1]) != 1 || value(right.strides[0]) != 1) {
    return std::nullopt;
  }
  RowProduct product{value(left.sizes[0]), value(right.sizes[1]), value(left.sizes[1]), value(left.strides[0]),
                     value(right.strides[1])};
  if (operands.size() > 2) {
    product.addend_stride = value(operands[2].strides[0]);
  }
  return product;
}

}  // namespace

std::shared_ptr<const RowKernel> rowKernelFor(const LibraryStep& step, Device& device) {
  if (dynamic_cast<const MatrixProduct*>(step.function.get()) == nullptr) {
    return nullptr;
  }
  const std::optional<RowProduct> example = describe(step.operands, std::mem_fn(&Index::hint));
  const LibraryTensor& left = step.operands[0];
  return example ? RowKernel::findFor(*example, left.sizes[0].isConstant(), toScalarType(left.dtype), device) : nullptr;
}

std::optional<RowProduct> asRowProduct(const Variant::LibraryStep& step, const Plan& plan) {
  return describe(step.operands, [&](Variant::Slot slot) { return plan.words[slot]; });
}

}  // namespace tsfuser
