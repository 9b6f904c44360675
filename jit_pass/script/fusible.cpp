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

bool isBuildable(const c10::Type& type) {
  using c10::TypeKind;
  const auto contained = type.containedTypes();
  const auto holds_buildable = [&] {
    return std::all_of(contained.begin(), contained.end(), [](const c10::TypePtr& one) { return isBuildable(*one); });
  };
  switch (type.kind()) {
    case TypeKind::ListType:
    case TypeKind::OptionalType:
      return holds_buildable();
    case TypeKind::TupleType:
      return !type.expectRef<c10::TupleType>().name() && !contained.empty() && holds_buildable();
    case TypeKind::DictType:
      return (contained[0]->kind() == TypeKind::StringType || contained[0]->kind() == TypeKind::IntType) &&
             holds_buildable();
    default:
      return isPlain(type);
  }
}

bool allTypesOf(const jit::Node* node, bool (*test)(const c10::Type&)) {
  const auto passes = [test](const jit::Value* value) { return test(*value->type()); };
  return std::all_of(node->inputs().begin(), node->inputs().end(), passes) &&
         std::all_of(node->outputs().begin(), node->outputs().end(), passes);
}

// Whether an op that the host works out takes or gives a tuple or a dict, or changes a list.
bool needsOwnContainer(const jit::Node* node) {
  return !allTypesOf(node, isPlain) || (node->maybeSchema() != nullptr && node->schema().is_mutable());
}

// What `rule` says to the constant arguments of `node`.
template <typename Rule>
auto askOfConstants(const Rule& rule, const jit::Node& node) {
  std::vector<std::optional<c10::IValue>> constants;
  constants.reserve(node.inputs().size());
  ConstantArguments arguments;
  for (const jit::Value* input : node.inputs()) {
    const std::optional<c10::IValue>& constant = constants.emplace_back(jit::toIValue(input));
    arguments.push_back(constant ? &*constant : nullptr);
  }
  return rule(arguments);
}

bool isAccepted(const OpRow& row, const jit::Node& node) {
  return !row.accepts || askOfConstants(row.accepts, node);
}

}  // namespace

const OpEntry* findOp(const jit::Node& node) {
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

std::optional<size_t> mostParametersOf(const jit::Node* node) {
  const auto rule = propertiesOf(node).most_parameters;
  return rule != nullptr ? askOfConstants(rule, *node) : std::nullopt;
}

bool hasBuildableTypes(const jit::Node* node) {
  return allTypesOf(node, isBuildable);
}

bool isContainerOp(const jit::Node* node) {
  return propertiesOf(node).kind == OpKind::Host && needsOwnContainer(node) && hasBuildableTypes(node);
}

std::optional<OpKind> fusibleKind(const jit::Node* node) {
  if (node->kind() == jit::prim::Loop) {
    return OpKind::Host;
  }
  const OpEntry* entry = findOp(*node);
  if (entry == nullptr || !entry->row->build || !allTypesOf(node, isPlain) || !isAccepted(*entry->row, *node) ||
      (entry->kind == OpKind::Host && needsOwnContainer(node))) {
    return std::nullopt;
  }
  return entry->kind;
}

}  // namespace tsfuser
