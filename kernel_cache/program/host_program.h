#pragma once

#include "fuser/index/tape.h"
#include "kernel_cache/arguments/number.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

using HostValues = c10::SmallVector<c10::IValue, 8>;

// The host values that a variant needs, each worked out as seldom as it can be: at the build, once for each plan if it
// follows from sizes alone, or else at each call.
class HostProgram {
 public:
  struct Reference {
    enum class Kind : uint8_t { Argument, Constant, PerPlan, PerCall };
    Kind kind = Kind::Constant;
    int number = 0;
  };

  struct Frame {
    c10::ArrayRef<c10::IValue> arguments;
    c10::ArrayRef<c10::IValue> per_plan;
    c10::ArrayRef<c10::IValue> per_call;
  };

  HostProgram() = default;
  // Keeps the steps that are pinned or `needed`, and those that they need.
  HostProgram(const std::deque<HostStep>& steps, const std::vector<int>& needed, TapeWriter& tape);

  Reference reference(int slot) const { return references_.at(slot); }
  const c10::IValue& get(Reference reference, const Frame& frame) const;

  // Each of these is false if a pin is not met, if a function throws, or if one gives another type than it did.
  bool takesArguments(c10::ArrayRef<c10::IValue> arguments) const;
  bool evaluatePerPlan(const int64_t* slots, std::vector<c10::IValue>& values) const;
  bool evaluatePerCall(c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> per_plan,
                       HostValues& values) const {
    return per_call_.empty() || evaluateCalls(arguments, per_plan, values);
  }

 private:
  struct Step {
    HostFunction function;  // null for an integer
    std::vector<Reference> operands;
    int tape_slot = 0;
    uint64_t type = 0;
    std::optional<c10::IValue> pinned;
  };

  bool evaluateCalls(c10::ArrayRef<c10::IValue> arguments, c10::ArrayRef<c10::IValue> per_plan,
                     HostValues& values) const;
  bool call(const Step& step, const Frame& frame, c10::IValue& result) const;

  std::vector<Reference> references_;
  std::vector<c10::IValue> constants_;
  std::vector<std::pair<int, c10::IValue>> pinned_arguments_;
  std::vector<Step> per_plan_;
  std::vector<Step> per_call_;
};

// `number` converted to `dtype`, in the low bytes of a kernel parameter's slot.
uint64_t packNumber(const Number& number, DataType dtype);

}  // namespace tsfuser
