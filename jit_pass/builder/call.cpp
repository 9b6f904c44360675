#include "jit_pass/builder/call.h"

#include <ATen/core/jit_type.h>

#include "fuser/autodiff/gradients.h"
#include "jit_pass/builder/gradient_sources.h"
#include "jit_pass/builder/host_ops.h"
#include "jit_pass/needs_gradients.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

Call::Call(Definition& definition, std::optional<c10::Device>& device, const OpInstance& op, SymbolicValues arguments)
    : definition_(&definition), device_(&device), op_(&op), arguments_(std::move(arguments)) {}

bool Call::tracksGradients() const {
  return recordsGradients(definition_->arguments());
}

bool Call::tracksGradientsOf(const Tensors& values) const {
  if (!tracksGradients()) {
    return false;
  }
  const TensorSet needing = needingGradients(values, gradientSources(*definition_));
  return std::any_of(values.begin(), values.end(), [&](const TensorView* value) { return needing.count(value) != 0; });
}

Operand Call::tensor(size_t k) const {
  Operand tensor = operand(k);
  TSFUSER_SUPPORT(!tensor.isHost(), "argument {} is a 0-dim CPU tensor", k);
  return tensor;
}

std::optional<Operand> Call::optionalTensor(size_t k) const {
  return isNone(k) ? std::nullopt : std::optional(tensor(k));
}

Operands Call::tensors(size_t k) const {
  Operands tensors;
  for (const SymbolicValue& element : argument(k).elements()) {
    TSFUSER_SUPPORT(element.usesDevice(), "argument {} holds a tensor that is not on the device", k);
    tensors.push_back(element.operand());
  }
  return tensors;
}

Operand Call::number(const c10::Scalar& value) const {
  return SymbolicValue::literal(*definition_, value).operand();
}

Indices Call::indices(size_t k) const {
  if (!argument(k).isList()) {
    return {index(k)};
  }
  Indices values;
  for (const SymbolicValue& element : argument(k).elements()) {
    values.push_back(element.index());
  }
  return values;
}

std::vector<int64_t> Call::integers(size_t k) const {
  if (isNone(k)) {
    return {};
  }
  const c10::IValue value = pinned(k);
  return value.isInt() ? std::vector<int64_t>{value.toInt()} : value.toIntVector();
}

c10::ScalarType Call::dtypeOr(size_t k, c10::ScalarType otherwise) const {
  if (isNone(k)) {
    return otherwise;
  }
  const int64_t code = integer(k);
  TSFUSER_CHECK(code >= 0 && code < c10::NumScalarTypes, "{} is not a dtype", code);
  return static_cast<c10::ScalarType>(code);
}

c10::MemoryFormat Call::formatOr(size_t k, c10::MemoryFormat otherwise) const {
  return isNone(k) ? otherwise : pinned(k).toMemoryFormat();
}

c10::Device Call::deviceOf(const Operand& tensor) const {
  return tensor.isHost() ? c10::Device(c10::kCPU) : device_->value();
}

void Call::checkPlacement(size_t k, c10::Device otherwise) const {
  TSFUSER_SUPPORT(isNone(k) || pinned(k).toLayout() == c10::kStrided, "the layout is not strided");
  TSFUSER_SUPPORT(isNone(k + 2) || !flag(k + 2), "pinned memory is asked for");
  useDevice(isNone(k + 1) ? otherwise : pinned(k + 1).toDevice());
}

void Call::useDevice(c10::Device device) const {
  definition_->useDevice(device);
  *device_ = definition_->record().torch_device;
}

void Call::giveElementwise(TensorView* value, c10::ScalarType dtype, const Operands& operands) {
  const Indices sizes = broadcastSizes(operands);
  give(Operand::fresh(expand(value, sizes), dtype, elementwiseStrides(sizes, operands)));
}

void Call::giveContiguous(TensorView* value, c10::ScalarType dtype, c10::MemoryFormat format) {
  give(Operand::fresh(value, dtype, formatStrides(value->sizes(), format)));
}

void Call::giveLike(TensorView* value, c10::ScalarType dtype, const Operand& like, c10::MemoryFormat format) {
  give(Operand::fresh(expand(value, like.sizes()), dtype, likeStrides(like, format)));
}

void Call::giveTensors(const Operands& tensors) {
  give(SymbolicValue::list(*definition_, {tensors.begin(), tensors.end()}, c10::TensorType::get()));
}

void Call::giveUndefined() {
  giveLiteral(at::Tensor());
}

void Call::giveLiteral(c10::IValue value) {
  give(SymbolicValue::literal(*definition_, std::move(value)));
}

void Call::giveInteger(const Index& value) {
  give(SymbolicValue::integer(*definition_, value));
}

void Call::giveIntegers(const Indices& values) {
  std::vector<SymbolicValue> elements;
  for (const Index& value : values) {
    elements.push_back(SymbolicValue::integer(*definition_, value));
  }
  give(SymbolicValue::list(*definition_, std::move(elements), c10::IntType::get()));
}

void Call::runOnHost() {
  give(runHostOp(*definition_, *op_, arguments_));
}

}  // namespace tsfuser
