#include "kernel_cache/program/builtin_steps.h"

#include <ATen/Context.h>

#include "fuser/ir/index_sort.h"
#include "fuser/ops/library.h"
#include "kernel_cache/builtin/counting_sort.h"

namespace tsfuser {

void addBuiltinKernels(Variant& variant) {
  for (Variant::LibraryStep& step : variant.library_steps) {
    if (dynamic_cast<const MatrixProduct*>(step.function.get()) != nullptr) {
      step.product_kernel = productKernel(*variant.device, step.results[0].dtype);
    } else if (const auto* sort = dynamic_cast<const IndexSort*>(step.function.get());
               sort != nullptr && sort->method == IndexSort::Method::Counting) {
      step.counting_sort = std::make_shared<CountingSort>(*variant.device);
    }
  }
}

bool allowsTf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         !at::NoTF32Guard::should_disable_tf32();
}

std::optional<SmallProduct> asSmallProduct(const Variant::LibraryStep& step, const Plan& plan, bool allows_tf32) {
  if (step.product_kernel == nullptr || (allows_tf32 && step.results[0].dtype == c10::kFloat)) {
    return std::nullopt;
  }
  const Variant::LibraryTensor& left = step.operands[0];
  const size_t rows = left.sizes.size() - 2;  // the axis, which follows the batch if there is one
  const size_t columns = rows + 1;
  const auto factor = [&](const Variant::LibraryTensor& tensor, size_t lines, size_t depth) {
    return SmallProduct::Factor{0, plan.words[tensor.sizes[lines]], rows == 0 ? 0 : plan.words[tensor.strides[0]],
                                plan.words[tensor.strides[lines]], plan.words[tensor.strides[depth]]};
  };
  SmallProduct product;
  product.batch = rows == 0 ? 1 : plan.words[left.sizes[0]];
  product.depth = plan.words[left.sizes[columns]];
  product.left = factor(left, rows, columns);
  product.right = factor(step.operands[1], columns, rows);
  if (step.operands.size() > 2) {
    product.addend_stride = plan.words[step.operands[2].strides[0]];
  }
  return product.suits(plan.variant->device->properties()) ? std::optional(product) : std::nullopt;
}

}  // namespace tsfuser
