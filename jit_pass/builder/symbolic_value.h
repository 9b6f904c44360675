#pragma once

#include "jit_pass/builder/operand.h"
#include "kernel_cache/definition.h"

namespace tsfuser {

class SymbolicValue;
using SymbolicValues = std::vector<SymbolicValue>;

// What stands for a value of the program while it is built: a tensor, a list, or anything that the host works out. It
// describes that value at every call that the build will serve, and not only at the call at hand.
class SymbolicValue {
 public:
  SymbolicValue(Operand tensor);  // NOLINT(google-explicit-constructor): a tensor is a value
  // Anything that the host works out. A literal is the same at every call.
  static SymbolicValue onHost(Definition& definition, HostValue value, bool is_literal);
  static SymbolicValue onHost(std::shared_ptr<HostItem> item);
  static SymbolicValue literal(Definition& definition, c10::IValue value);
  static SymbolicValue integer(Definition& definition, const Index& value);
  // A bool that is true where the host condition `value` is 1.
  static SymbolicValue condition(Definition& definition, const Index& value);
  // A list whose length is fixed by the build.
  static SymbolicValue list(Definition& definition, std::vector<SymbolicValue> elements, c10::TypePtr element_type);

  // None, or an undefined tensor.
  bool isNone() const;
  // A device tensor or a host tensor.
  bool isTensor() const;
  bool isList() const;
  bool isLiteral() const;
  // Whether a device tensor is in it.
  bool usesDevice() const;

  // A tensor or a number.
  Operand operand() const;
  // An int or a bool as an expression. One that no IntegerRule derives, as from a float, is pinned.
  Index index() const;
  // Null for a device tensor, and for a list that was made by `list`.
  const std::shared_ptr<HostItem>& hostItem() const;
  const SymbolicValues& elements() const;
  // For the ops that change a list, which every copy of this value then shows. Throws Unsupported unless `list` made
  // it.
  SymbolicValues& changeableElements() const;
  // Throws Unsupported if it uses the device.
  HostValue host() const;
  // The value at the call at hand. The build is reused only for calls at which it is the same.
  c10::IValue pin() const;

 private:
  struct State;
  explicit SymbolicValue(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace tsfuser
