#include "kernel_cache/program/host_program.h"

#include <c10/util/bit_cast.h>

#include <algorithm>

#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {
namespace {

using Kind = HostProgram::Reference::Kind;

// Whether `a` meets the pin `b`. Unlike ==, it tells -0.0 from 0.0, and takes a NaN to equal itself.
bool isSame(const c10::IValue& a, const c10::IValue& b) {
  if (a.isInt() && b.isInt()) {
    return a.toInt() == b.toInt();
  }
  if (typeCode(a) != typeCode(b)) {
    return false;
  }
  if (a.isDouble()) {
    return c10::bit_cast<uint64_t>(a.toDouble()) == c10::bit_cast<uint64_t>(b.toDouble());
  }
  if (a.isTensor()) {
    return !a.toTensor().defined() || isSame(scalarOf(a), scalarOf(b));
  }
  if (a.isList()) {
    return std::equal(a.toListRef().begin(), a.toListRef().end(), b.toListRef().begin(), b.toListRef().end(), isSame);
  }
  return a == b;
}

// A copy that the caller cannot change in place.
c10::IValue snapshot(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) {
    return value.toTensor().detach().clone();
  }
  return value.isList() ? value.toList().copy() : value;
}

}  // namespace

HostProgram::HostProgram(const std::deque<HostStep>& steps, const std::vector<int>& needed, TapeWriter& tape)
    : references_(steps.size()) {
  std::vector<bool> is_live(steps.size());
  for (const int slot : needed) {
    is_live[slot] = true;
  }
  for (size_t slot = steps.size(); slot-- > 0;) {
    if (is_live[slot] || steps[slot].is_pinned) {
      is_live[slot] = true;
      for (const HostValue operand : steps[slot].operands) {
        is_live[operand.slot] = true;
      }
    }
  }

  for (size_t slot = 0; slot < steps.size(); ++slot) {
    const HostStep& from = steps[slot];
    if (!is_live[slot]) {
      continue;
    }
    if (from.kind == HostStep::Kind::Argument) {
      references_[slot] = {Kind::Argument, from.argument};
      if (from.is_pinned) {
        pinned_arguments_.emplace_back(from.argument, snapshot(from.value));
      }
      continue;
    }
    if (from.kind == HostStep::Kind::Constant) {
      references_[slot] = {Kind::Constant, static_cast<int>(constants_.size())};
      constants_.push_back(from.value);
      continue;
    }
    Step step{from.function, {}, 0, typeCode(from.value), std::nullopt};
    if (from.is_pinned) {
      step.pinned = snapshot(from.value);
    }
    // A function with no operands reads some state, such as the current device, and one that gives a tensor must give
    // each call its own. So both run at each call, as does any that depends on an argument.
    bool per_call = from.kind == HostStep::Kind::Call && (from.operands.empty() || from.value.isTensor());
    for (const HostValue operand : from.operands) {
      step.operands.push_back(references_[operand.slot]);
      per_call = per_call || step.operands.back().kind == Kind::Argument || step.operands.back().kind == Kind::PerCall;
    }
    if (from.kind == HostStep::Kind::Integer) {
      step.tape_slot = tape.slot(from.integer);
    }
    std::vector<Step>& list = per_call ? per_call_ : per_plan_;
    references_[slot] = {per_call ? Kind::PerCall : Kind::PerPlan, static_cast<int>(list.size())};
    list.push_back(std::move(step));
  }
}

const c10::IValue& HostProgram::get(Reference reference, const Frame& frame) const {
  switch (reference.kind) {
    case Kind::Argument:
      return frame.arguments[reference.number];
    case Kind::PerPlan:
      return frame.per_plan[reference.number];
    case Kind::PerCall:
      return frame.per_call[reference.number];
    default:
      return constants_[reference.number];
  }
}

bool HostProgram::takesArguments(c10::ArrayRef<c10::IValue> arguments) const {
  return std::all_of(pinned_arguments_.begin(), pinned_arguments_.end(),
                     [&](const auto& pin) { return isSame(arguments[pin.first], pin.second); });
}

bool HostProgram::evaluatePerPlan(const int64_t* slots, std::vector<c10::IValue>& values) const {
  values.resize(per_plan_.size());
  for (size_t k = 0; k < per_plan_.size(); ++k) {
    const Step& step = per_plan_[k];
    if (!step.function) {
      values[k] = slots[step.tape_slot];
    } else if (!call(step, {{}, values, {}}, values[k])) {
      return false;
    }
    if (step.pinned && !isSame(values[k], *step.pinned)) {
      return false;
    }
  }
  return true;
}

bool HostProgram::evaluateCalls(c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> per_plan,
                                HostValues& values) const {
  values.resize(per_call_.size());
  for (size_t k = 0; k < per_call_.size(); ++k) {
    const Step& step = per_call_[k];
    if (!call(step, {arguments, per_plan, values}, values[k]) || (step.pinned && !isSame(values[k], *step.pinned))) {
      return false;
    }
  }
  return true;
}

bool HostProgram::call(const Step& step, const Frame& frame, c10::IValue& result) const {
  // The thread's stack is borrowed for its capacity, so a function that runs a Program does no harm.
  thread_local std::vector<c10::IValue> spare;
  std::vector<c10::IValue> stack = std::move(spare);
  for (const Reference operand : step.operands) {
    stack.push_back(get(operand, frame));
  }
  try {
    step.function(stack);
  } catch (const std::exception&) {
    return false;  // the unfused run raises it
  }
  result = std::move(stack.back());
  stack.clear();
  spare = std::move(stack);
  return typeCode(result) == step.type && isHostReadable(result);
}

uint64_t packNumber(const Number& number, DataType dtype) {
  const Number converted = convertNumber(number, dtype);
  if (const double* real = std::get_if<double>(&converted)) {
    return dtype == DataType::Double ? c10::bit_cast<uint64_t>(*real)
                                     : c10::bit_cast<uint32_t>(static_cast<float>(*real));
  }
  return std::visit([](auto whole) { return static_cast<uint64_t>(whole); }, converted);
}

}  // namespace tsfuser
