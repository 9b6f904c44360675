#pragma once

// For the rows of ops that stand for a whole layer. Such a row is written with the rows of simpler ops.

#include <ATen/core/ivalue.h>

#include "jit_pass/builder/call.h"

namespace tsfuser {

class Composite {
 public:
  // Throws Unsupported under autocast, which sees other ops inside a layer on each device.
  explicit Composite(const Call& call);

  // The one result of the op with this schema. Each argument is an Operand, a list of them, a value of the program or
  // a literal. Those that are left out at the end take their defaults.
  template <typename... Given>
  Operand operator()(const char* schema, const Given&... arguments) const {
    return apply(schema, {symbolic(arguments)...}).operand();
  }

  // `count` equal parts of `x` along `axis`.
  Operands chunks(const Operand& x, int64_t count, int64_t axis) const;

 private:
  SymbolicValue apply(const char* schema, SymbolicValues arguments) const;

  static SymbolicValue symbolic(const SymbolicValue& value) { return value; }
  static SymbolicValue symbolic(const Operand& tensor) { return tensor; }
  SymbolicValue symbolic(const Operands& tensors) const;
  template <typename Literal>
  SymbolicValue symbolic(const Literal& value) const {
    return SymbolicValue::literal(call_->definition(), c10::IValue(value));
  }

  const Call* call_;
};

// Throws Unsupported unless `tensor` has these sizes, and the floating dtype of `like`. PyTorch then has its own say.
void checkLayerOperand(const Operand& tensor, const Indices& sizes, const Operand& like);

}  // namespace tsfuser
