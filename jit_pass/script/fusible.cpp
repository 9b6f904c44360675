#include "jit_pass/script/fusible.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

bool isPlain(const c10::Type& type) {
  using c10::TypeKind;
  switch (type.kind()) {
    case TypeKind::ListType:
    case TypeKind::OptionalType:
      return isPlain(*type.containedType(0));
    case TypeKind::TensorType:
    case TypeKind::IntType:
    case TypeKind::FloatType:
    case TypeKind::BoolType:
    case TypeKind::NumberType:
    case TypeKind::NoneType:
    case TypeKind::DeviceObjType:
    case TypeKind::StringType:
      return true;
    default:
      return false;
  }
}

bool arePlain(c10::ArrayRef<const jit::Value*> values) {
  return std::all_of(values.begin(), values.end(), [](const jit::Value* value) { return isPlain(*value->type()); });
}

bool isAccepted(const OpRow& row, const jit::Node& node) {
  if (!row.accepts) {
    return true;
  }
  std::vector<std::optional<c10::IValue>> constants;
  constants.reserve(node.inputs().size());
  ConstantArguments arguments;
  for (const jit::Value* input : node.inputs()) {
    const std::optional<c10::IValue>& constant = constants.emplace_back(jit::toIValue(input));
    arguments.push_back(constant ? &*constant : nullptr);
  }
  return row.accepts(arguments);
}

}  // namespace

const OpEntry* findOp(const jit::Node& node) {
  if (!node.kind().is_aten() && !node.kind().is_prim()) {
    return nullptr;
  }
  const c10::FunctionSchema* schema = node.maybeSchema();
  if (schema == nullptr) {
    return node.kind().is_prim() ? findOp(node.kind().toQualString()) : nullptr;
  }
  return findOp(c10::toString(schema->operator_name()));
}

const OpRow& propertiesOf(const jit::Node* node) {
  static const auto* const defaults = new OpRow();
  const OpEntry* entry = findOp(*node);
  return entry != nullptr ? *entry->row : *defaults;
}

bool hasPlainTypes(const jit::Node* node) {
  return arePlain(node->inputs()) && arePlain(node->outputs());
}

std::optional<OpKind> fusibleKind(const jit::Node* node) {
  if (node->kind() == jit::prim::Loop) {
    return OpKind::Host;
  }
  const OpEntry* entry = findOp(*node);
  if (entry == nullptr || !entry->row->build || !hasPlainTypes(node) || !isAccepted(*entry->row, *node)) {
    return std::nullopt;
  }
  return entry->kind;
}

}  // namespace tsfuser
