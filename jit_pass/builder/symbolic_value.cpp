#include "jit_pass/builder/symbolic_value.h"

#include <algorithm>

#include "fuser/error.h"
#include "jit_pass/builder/host_item.h"

namespace tsfuser {

// A device tensor has `tensor`, whatever the host works out has `item`, and a host tensor has both. A list that was
// made of its elements has neither, but has `element_type`.
struct SymbolicValue::State {
  std::optional<Operand> tensor;
  std::shared_ptr<HostItem> item;

  Definition* definition = nullptr;
  std::vector<SymbolicValue> elements;
  c10::TypePtr element_type;

  std::optional<SymbolicValues> unpacked;  // the elements of `item`, once they have been asked for
};

namespace {

c10::IValue listOf(c10::ArrayRef<c10::IValue> elements, const c10::TypePtr& element_type) {
  c10::impl::GenericList list(element_type);
  list.reserve(elements.size());
  for (const c10::IValue& element : elements) {
    list.push_back(element);
  }
  return list;
}

std::vector<SymbolicValue> unpack(HostItem& list) {
  TSFUSER_CHECK(list.peek().isList(), "a value of kind {} is not a list", list.peek().tagKind());
  Definition& definition = list.definition();
  std::vector<SymbolicValue> elements;
  if (list.peek().isIntList() && !list.isLiteral()) {
    for (const Index& element : definition.integers(list.host())) {
      elements.push_back(SymbolicValue::integer(definition, element));
    }
    return elements;
  }
  if (!list.isLiteral()) {
    const auto measure = [](auto& stack) { stack.back() = static_cast<int64_t>(stack.back().toListRef().size()); };
    definition.require(definition.hostCall(measure, {list.host()}));
  }
  for (size_t k = 0; k < list.peek().toListRef().size(); ++k) {
    const auto pick = [k](auto& stack) { stack.back() = c10::IValue(stack.back().toListRef().at(k)); };
    elements.push_back(SymbolicValue::onHost(definition, definition.hostCall(pick, {list.host()}), list.isLiteral()));
  }
  return elements;
}

}  // namespace

SymbolicValue::SymbolicValue(Operand tensor) : state_(std::make_shared<State>()) {
  state_->item = tensor.hostItem();
  if (!tensor.isNumber()) {
    state_->tensor = std::move(tensor);
  }
}

SymbolicValue SymbolicValue::onHost(Definition& definition, HostValue value, bool is_literal) {
  const c10::IValue now = definition.peek(value);
  // Each call must have a tensor or a list of its own, as the caller may change it.
  const bool is_constant = is_literal && !now.isTensor() && !now.isList();
  return onHost(std::make_shared<HostItem>(definition, is_constant ? definition.hostConstant(now) : value, is_literal));
}

SymbolicValue SymbolicValue::onHost(std::shared_ptr<HostItem> item) {
  if (item->peek().isTensor() && item->peek().toTensor().defined()) {
    return Operand::onHost(std::move(item));
  }
  auto state = std::make_shared<State>();
  state->item = std::move(item);
  return SymbolicValue(std::move(state));
}

SymbolicValue SymbolicValue::literal(Definition& definition, c10::IValue value) {
  return onHost(std::make_shared<HostItem>(definition, definition.hostConstant(std::move(value)), true));
}

SymbolicValue SymbolicValue::integer(Definition& definition, const Index& value) {
  return onHost(std::make_shared<HostItem>(definition, value, false));
}

SymbolicValue SymbolicValue::condition(Definition& definition, const Index& value) {
  return onHost(std::make_shared<HostItem>(definition, value, true));
}

SymbolicValue SymbolicValue::list(Definition& definition, std::vector<SymbolicValue> elements,
                                  c10::TypePtr element_type) {
  auto state = std::make_shared<State>();
  state->definition = &definition;
  state->elements = std::move(elements);
  state->element_type = std::move(element_type);
  return SymbolicValue(std::move(state));
}

bool SymbolicValue::isNone() const {
  return state_->item && !isTensor() && (state_->item->peek().isNone() || state_->item->peek().isTensor());
}

bool SymbolicValue::isTensor() const {
  return state_->tensor.has_value();
}

bool SymbolicValue::isList() const {
  return state_->element_type || (state_->item && state_->item->peek().isList());
}

bool SymbolicValue::isLiteral() const {
  if (state_->element_type) {
    return std::all_of(state_->elements.begin(), state_->elements.end(), std::mem_fn(&SymbolicValue::isLiteral));
  }
  return state_->item && state_->item->isLiteral();
}

bool SymbolicValue::usesDevice() const {
  return isTensor()
             ? !state_->item
             : std::any_of(state_->elements.begin(), state_->elements.end(), std::mem_fn(&SymbolicValue::usesDevice));
}

Operand SymbolicValue::operand() const {
  if (isTensor()) {
    return *state_->tensor;
  }
  TSFUSER_CHECK(!isNone() && !isList(), "a tensor or a number is missing");
  return Operand::onHost(state_->item);
}

Index SymbolicValue::index() const {
  TSFUSER_SUPPORT(state_->item, "a value on the device is needed on the host");
  return state_->item->index();
}

const std::shared_ptr<HostItem>& SymbolicValue::hostItem() const {
  return state_->item;
}

const SymbolicValues& SymbolicValue::elements() const {
  TSFUSER_CHECK(isList(), "a list is missing");
  if (state_->element_type) {
    return state_->elements;
  }
  if (!state_->unpacked) {
    state_->unpacked = unpack(*state_->item);
  }
  return *state_->unpacked;
}

SymbolicValues& SymbolicValue::changeableElements() const {
  TSFUSER_SUPPORT(state_->element_type, "a list that the group has not made is changed");
  return state_->elements;
}

HostValue SymbolicValue::host() const {
  TSFUSER_SUPPORT(!usesDevice(), "a value on the device is needed on the host");
  if (state_->item) {
    return state_->item->host();
  }
  std::vector<HostValue> operands;
  for (const SymbolicValue& element : state_->elements) {
    operands.push_back(element.host());
  }
  const auto pack = [count = operands.size(), type = state_->element_type](std::vector<c10::IValue>& stack) {
    c10::IValue list = listOf(c10::ArrayRef<c10::IValue>(stack).slice(stack.size() - count), type);
    stack.resize(stack.size() - count);
    stack.push_back(std::move(list));
  };
  return state_->definition->hostCall(pack, operands);
}

c10::IValue SymbolicValue::pin() const {
  TSFUSER_SUPPORT(!usesDevice(), "a value on the device is needed on the host");
  if (state_->item) {
    return state_->item->pin();
  }
  std::vector<c10::IValue> pinned;
  for (const SymbolicValue& element : state_->elements) {
    pinned.push_back(element.pin());
  }
  return listOf(pinned, state_->element_type);
}

}  // namespace tsfuser
