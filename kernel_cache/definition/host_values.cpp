// What the host works out for a Definition, and the kernel parameters that carry it.

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"
#include "kernel_cache/arguments/number.h"
#include "kernel_cache/definition/state.h"
#include "kernel_cache/emulator/separate_memory.h"
#include "kernel_cache/host_tensor.h"
#include "kernel_cache/options.h"

namespace tsfuser {

HostValue Definition::State::addHostStep(HostStep step) {
  TSFUSER_SUPPORT(isHostReadable(step.value), "the host works only on 0-dim CPU tensors");
  record.host.push_back(std::move(step));
  return {static_cast<int>(record.host.size()) - 1};
}

TensorView* Definition::State::addParameter(const InputSource& source) {
  const FusionGuard scope(&record.fusion);
  TensorView* parameter = makeScalar(source.dtype);
  record.fusion.addInput(parameter);
  record.inputs.push_back(source);
  return parameter;
}

HostValue Definition::hostArgument(size_t k) {
  HostValue& value = state_->host_arguments.at(k);
  if (value.slot < 0) {
    HostStep step;
    step.kind = HostStep::Kind::Argument;
    step.argument = static_cast<int>(k);
    step.value = state_->given[k];
    value = state_->addHostStep(std::move(step));
  }
  return value;
}

HostValue Definition::hostConstant(c10::IValue value) {
  HostStep step;
  step.value = std::move(value);
  return state_->addHostStep(std::move(step));
}

HostValue Definition::hostInteger(const Index& value) {
  const auto [place, is_new] = state_->host_integers.try_emplace(value);
  if (is_new) {
    HostStep step;
    step.kind = value.isConstant() ? HostStep::Kind::Constant : HostStep::Kind::Integer;
    step.integer = value;
    step.value = value.hint();
    place->second = state_->addHostStep(std::move(step));
  }
  return place->second;
}

HostValue Definition::hostCall(HostFunction function, const std::vector<HostValue>& operands) {
  BuildRecord& record = state_->record;
  std::vector<c10::IValue> stack;
  bool is_constant = !operands.empty();
  for (const HostValue operand : operands) {
    stack.push_back(peek(operand));
    is_constant = is_constant && record.host[operand.slot].kind == HostStep::Kind::Constant;
  }
  const bool names_device = std::any_of(stack.begin(), stack.end(), std::mem_fn(&c10::IValue::isDevice));
  try {
    function(stack);
  } catch (const std::exception&) {
    record.host_call_threw = true;
    throw;
  }
  TSFUSER_ASSERT(stack.size() == 1, "a host function left {} results", stack.size());
  // To the emulator, an op that is told to put its result on the CPU puts it on the device.
  if (options().emulator.separate_memory && names_device && stack[0].isTensor() && isHostReadable(stack[0])) {
    stack[0] = inSeparateMemory(stack[0].toTensor());
  }
  if (is_constant && !stack[0].isTensor()) {
    return hostConstant(std::move(stack[0]));
  }
  HostStep step;
  step.kind = HostStep::Kind::Call;
  step.function = std::move(function);
  step.operands = operands;
  step.value = std::move(stack[0]);
  return state_->addHostStep(std::move(step));
}

const c10::IValue& Definition::peek(HostValue value) const {
  return state_->record.host.at(value.slot).value;
}

const c10::IValue& Definition::pin(HostValue value) {
  HostStep& step = state_->record.host.at(value.slot);
  if (step.kind == HostStep::Kind::Integer) {
    specialize(step.integer);
  } else {
    step.is_pinned = true;
  }
  return step.value;
}

Index Definition::integer(HostValue value) {
  const HostStep& step = state_->record.host.at(value.slot);
  if (step.kind == HostStep::Kind::Integer) {
    return step.integer;
  }
  if (step.kind == HostStep::Kind::Argument && step.value.isInt()) {
    return state_->bind({IntegerSource::Kind::Integer, step.argument, 0});
  }
  return std::get<int64_t>(convertNumber(toNumber(pin(value)), DataType::Int64));
}

Indices Definition::integers(HostValue list) {
  const HostStep& step = state_->record.host.at(list.slot);
  const bool is_argument = step.kind == HostStep::Kind::Argument && step.value.isIntList();
  Indices values;
  for (const c10::IValue& element : (is_argument ? step.value : pin(list)).toListRef()) {
    const IntegerSource source{IntegerSource::Kind::ListElement, step.argument, static_cast<int>(values.size())};
    values.push_back(is_argument ? state_->bind(source) : Index(element.toInt()));
  }
  return values;
}

TensorView* Definition::scalar(HostValue value, DataType dtype) {
  TSFUSER_ASSERT(!is16BitFloat(dtype), "a scalar is not a 16-bit float");
  TensorView*& scalar = state_->scalars[{value.slot, dtype}];
  if (scalar == nullptr) {
    const HostStep& step = state_->record.host.at(value.slot);
    const Number number = toNumber(step.value);
    const FusionGuard scope(&fusion());
    scalar = step.kind == HostStep::Kind::Constant
                 ? constant(number, dtype)
                 : state_->addParameter({InputSource::Kind::Scalar, value.slot, dtype});
  }
  return scalar;
}

TensorView* Definition::rawScalar(size_t k, DataType dtype) {
  return state_->addParameter({InputSource::Kind::Bits, static_cast<int>(k), dtype});
}

std::pair<TensorView*, TensorView*> Definition::drawRandom() {
  const auto resolved = [&](InputSource::Kind value, InputSource::Kind address) {
    return elementwise(Op::Resolve, {state_->addParameter({value}), state_->addParameter({address})}, DataType::Int64);
  };
  if (state_->random_key == nullptr) {
    state_->random_key = resolved(InputSource::Kind::Seed, InputSource::Kind::SeedAddress);
    state_->random_offset = resolved(InputSource::Kind::Offset, InputSource::Kind::OffsetAddress);
  }
  const FusionGuard scope(&fusion());
  const int64_t skipped = kOffsetPerDraw * state_->record.random_draws++;
  TensorView* offset = state_->random_offset;
  return {state_->random_key,
          skipped == 0 ? offset : elementwise(Op::Add, {offset, constant(skipped, DataType::Int64)}, DataType::Int64)};
}

}  // namespace tsfuser
