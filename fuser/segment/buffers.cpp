#include "fuser/segment/buffers.h"

#include "fuser/ir/extents.h"

namespace tsfuser::segment {
namespace {

// Whether the last element of `tensor` lies just as far from the first as it would with no gaps.
bool isDense(const TensorView& tensor) {
  Indices last;
  for (const Index& size : tensor.sizes()) {
    last.push_back(size - 1);
  }
  const Indices& strides = tensor.layout().strides;
  return strides.size() == last.size() && dot(last, strides) + 1 == product(tensor.sizes());
}

}  // namespace

Buffers::Buffers(const Fusion& fusion) {
  const auto addBuffer = [&](const TensorView& tensor, Parameter::Kind kind, size_t number) {
    const bool is_scalar = kind == Parameter::Kind::Input && tensor.memoryType() == MemoryType::Parameter;
    buffers_.push_back({{kind, static_cast<int>(number), 0},
                        tensor.dtype(),
                        tensor.layout().alignment,
                        is_scalar,
                        product(tensor.sizes()),
                        isDense(tensor)});
    return TensorMemory{&buffers_.back(), tensor.layout().strides};
  };
  for (size_t k = 0; k < fusion.inputs().size(); ++k) {
    memory_.emplace(fusion.inputs()[k], addBuffer(*fusion.inputs()[k], Parameter::Kind::Input, k));
  }
  for (size_t k = 0; k < fusion.outputs().size(); ++k) {
    const TensorView* output = fusion.outputs()[k];
    outputs_.push_back(addBuffer(*output, Parameter::Kind::Output, k));
    if (output->definition() == nullptr || output->definition()->kind != ExprKind::Write) {
      memory_.emplace(withoutCopies(output), outputs_.back());
    }
  }
}

const TensorMemory& Buffers::of(const TensorView* tensor) {
  const auto [entry, is_new] = memory_.try_emplace(tensor);
  if (is_new) {
    const Indices extents = extentsOf(*tensor);
    entry->second = {addScratch(tensor->dtype(), product(extents)), denseStrides(extents)};
  }
  return entry->second;
}

bool Buffers::isReturned(const TensorView* tensor) const {
  const auto found = memory_.find(tensor);
  return found != memory_.end() && found->second.buffer->parameter.kind == Parameter::Kind::Output;
}

const GlobalBuffer* Buffers::addScratch(DataType dtype, const Index& elements) {
  const Parameter parameter{Parameter::Kind::Scratch, scratch_count_++, 0};
  return &buffers_.emplace_back(GlobalBuffer{parameter, dtype, kMaxVectorBytes, false, elements});
}

const TensorView* withoutCopies(const TensorView* tensor) {
  for (const Expr* expr = tensor->definition();
       expr != nullptr && expr->kind == ExprKind::Elementwise && (expr->op == Op::Copy || expr->op == Op::Detach) &&
       extentsOf(*expr->operands[0]) == tensor->sizes();
       expr = tensor->definition()) {
    tensor = expr->operands[0];
  }
  return tensor;
}

}  // namespace tsfuser::segment
