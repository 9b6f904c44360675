#include "jit_pass/builder/host_item.h"

#include "fuser/error.h"

namespace tsfuser {

HostItem::HostItem(Definition& definition, HostValue value, bool is_literal)
    : definition_(&definition), now_(definition.peek(value)), is_literal_(is_literal), host_(value) {
  if (is_literal && isWhole()) {
    known_ = scalarOf(now_).toLong();
  }
}

HostItem::HostItem(Definition& definition, const Index& value, bool is_condition)
    : definition_(&definition),
      now_(is_condition ? c10::IValue(value.hint() != 0) : c10::IValue(value.hint())),
      is_literal_(value.isConstant()),
      known_(value) {}

HostValue HostItem::host() {
  if (host_) {
    return *host_;
  }
  host_ = is_literal_ ? definition_->hostConstant(now_) : definition_->hostInteger(*known_);
  if (!is_literal_ && now_.isBool()) {
    host_ = definition_->hostCall([](auto& stack) { stack.back() = stack.back().toInt() != 0; }, {*host_});
  }
  return *host_;
}

const c10::IValue& HostItem::pin() {
  if (known_) {
    specialize(*known_);
  } else if (!is_literal_) {
    definition_->pin(host());
  }
  return now_;
}

bool HostItem::isWhole() const {
  if (now_.isTensor()) {
    return now_.toTensor().defined() && c10::isIntegralType(now_.toTensor().scalar_type(), /*includeBool=*/false);
  }
  return now_.isInt() || now_.isBool();
}

Index HostItem::index() {
  if (known_ || derived_) {
    return known_ ? *known_ : *derived_;
  }
  TSFUSER_CHECK(isWhole(), "a value of kind {} is not a whole number", now_.tagKind());
  if (derive_) {
    derived_ = derive_();
  } else if (now_.isInt()) {
    derived_ = definition_->integer(host());
  } else {
    const auto unwrap = [](std::vector<c10::IValue>& stack) { stack.back() = scalarOf(stack.back()).toLong(); };
    derived_ = definition_->integer(definition_->hostCall(unwrap, {host()}));
  }
  return *derived_;
}

void HostItem::setIndex(const Index& value) {
  known_ = value;
  is_literal_ = value.isConstant();
}

TensorView* HostItem::scalar(DataType dtype) {
  for (TensorView* made : scalars_) {
    if (made->dtype() == dtype) {
      return made;
    }
  }
  HostValue number;
  if (is_literal_) {
    number = definition_->hostConstant(scalarOf(now_));
  } else {
    number = known_ ? definition_->hostInteger(*known_) : host();
  }
  return scalars_.emplace_back(definition_->scalar(number, dtype));
}

}  // namespace tsfuser
