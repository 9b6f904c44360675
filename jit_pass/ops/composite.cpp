#include "jit_pass/ops/composite.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "jit_pass/builder/autocast.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {

Composite::Composite(const Call& call) : call_(&call) {
  TSFUSER_SUPPORT(!isAutocastOn(call.deviceOf(call.tensor(0)).type()), "autocast chooses the types inside it");
}

Operands Composite::chunks(const Operand& x, int64_t count, int64_t axis) const {
  const SymbolicValue list = apply("aten::chunk", {x, symbolic(count), symbolic(axis)});
  Operands parts;
  for (const SymbolicValue& part : list.elements()) {
    parts.push_back(part.operand());
  }
  return parts;
}

SymbolicValue Composite::apply(const char* schema, SymbolicValues arguments) const {
  const OpEntry* entry = findOp(schema);
  TSFUSER_ASSERT(entry != nullptr && !entry->derived, "{} has no row of its own", schema);
  const OpInstance op{*entry, &c10::Dispatcher::singleton().findSchema(operatorName(schema)).value().schema(), {}, {}};
  while (arguments.size() < op.schema->arguments().size()) {
    arguments.push_back(symbolic(op.schema->arguments()[arguments.size()].default_value().value()));
  }
  Call inner = call_->inner(op, std::move(arguments));
  entry->row->build(inner);
  return inner.results().at(0);
}

SymbolicValue Composite::symbolic(const Operands& tensors) const {
  return SymbolicValue::list(call_->definition(), {tensors.begin(), tensors.end()}, c10::TensorType::get());
}

void checkLayerOperand(const Operand& tensor, const Indices& sizes, const Operand& like) {
  TSFUSER_SUPPORT(c10::isFloatingType(like.dtype()) && tensor.dtype() == like.dtype() && !tensor.isEmpty() &&
                      sameSizes(tensor.sizes(), sizes),
                  "an operand is empty, or does not have the layer's dtype and sizes");
}

}  // namespace tsfuser
