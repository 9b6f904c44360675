#include "fuser/segment/buffers.h"

#include "fuser/ir/extents.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/library.h"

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

// The tensor that could be stored in the memory of `output`, and its strides there. A kernel stores in any layout. A
// library stores only in its own, which must put each element where the output has it.
std::optional<std::pair<const TensorView*, Indices>> findContents(const TensorView* output) {
  const TensorView* source = withoutCopies(output);
  const Indices& strides = output->layout().strides;
  const ViewOrigin origin = traceViews(*source, [](const TensorView*) { return false; });
  if (origin.source->isMadeBy(ExprKind::Library)) {
    const Indices own = libraryResultStrides(*origin.source);
    if (dot(origin.coordinates, own) == dot(origin.variables, strides) &&
        product(origin.source->sizes()) == product(output->sizes())) {
      return std::pair(origin.source, own);
    }
  }
  return source->isMadeBy(ExprKind::Library) ? std::nullopt : std::optional(std::pair(source, strides));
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
    const bool is_write = output->isMadeBy(ExprKind::Write);
    const auto contents = is_write ? std::nullopt : findContents(output);
    is_filled_.push_back(
        contents && memory_.emplace(contents->first, TensorMemory{outputs_.back().buffer, contents->second}).second);
  }
}

const TensorMemory& Buffers::of(const TensorView* tensor, const Indices& strides) {
  const auto [entry, is_new] = memory_.try_emplace(tensor);
  if (is_new) {
    const Indices extents = extentsOf(*tensor);
    entry->second = {addScratch(tensor->dtype(), product(extents)), tensor->isMadeBy(ExprKind::Library)
                                                                        ? libraryResultStrides(*tensor)
                                                                    : strides.empty() ? denseStrides(extents)
                                                                                      : strides};
  }
  return entry->second;
}

const TensorMemory* Buffers::find(const TensorView* tensor) const {
  const auto found = memory_.find(tensor);
  return found == memory_.end() ? nullptr : &found->second;
}

bool Buffers::isReturned(const TensorView* tensor) const {
  const TensorMemory* memory = find(tensor);
  return memory != nullptr && memory->buffer->parameter.kind == Parameter::Kind::Output;
}

void Buffers::copyToOutput(const TensorView* tensor) {
  is_filled_[memory_.at(tensor).buffer->parameter.number] = false;
  memory_.erase(tensor);
}

const GlobalBuffer* Buffers::addScratch(DataType dtype, const Index& elements) {
  const Parameter parameter{Parameter::Kind::Scratch, scratch_count_++, 0};
  return &buffers_.emplace_back(GlobalBuffer{parameter, dtype, kMaxVectorBytes, false, elements});
}

const TensorView* withoutCopies(const TensorView* tensor) {
  while (true) {
    const TensorView* same = nullptr;
    if (tensor->isMadeBy(Op::Copy) || tensor->isMadeBy(Op::Detach)) {
      same = tensor->operand();
    } else if (is16BitFloat(tensor->dtype()) && tensor->isMadeBy(Op::Cast) && tensor->operand()->isMadeBy(Op::Cast) &&
               tensor->operand()->dtype() == DataType::Float) {
      same = tensor->operand()->operand();
    }
    if (same == nullptr || same->dtype() != tensor->dtype() || extentsOf(*same) != tensor->sizes()) {
      return tensor;
    }
    tensor = same;
  }
}

}  // namespace tsfuser::segment
