// The printer is part of the IR's interface. It is implemented here because it takes the names of ops, and the spelling
// of numbers, from the table of primitives.

#include "fuser/ir/printer.h"

#include <fmt/ranges.h>

#include "fuser/ir/library_call.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser {
namespace {

std::string axisText(const IterDomain& axis) {
  const char letter = axis.isReduction() ? 'r' : axis.isBroadcast() ? 'b' : 'i';
  const std::string text = fmt::format("{}{{{}}}", letter, toString(axis.size()));
  return axis.parallelType() == ParallelType::Serial ? text : text + ":" + parallelTypeName(axis.parallelType());
}

std::string indicesText(const Indices& indices) {
  std::vector<std::string> texts;
  for (const Index& index : indices) {
    texts.push_back(toString(index));
  }
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string mapText(const IndexMap& map) {
  const std::string text = indicesText(map.parameters()) + " -> " + indicesText(map.result().coordinates);
  return map.result().predicate == 1 ? text : text + " if " + toString(map.result().predicate);
}

std::string namesOf(const Tensors& tensors) {
  std::vector<std::string> names;
  for (const TensorView* tensor : tensors) {
    names.push_back(tensor->name());
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string exprText(const Expr& expr) {
  const std::string operands = namesOf(expr.operands);
  switch (expr.kind) {
    case ExprKind::Constant:
      return spellNumber(expr.number, expr.output->dtype());
    case ExprKind::Iota:
      return fmt::format("iota({}) {}", operands, mapText(expr.map));
    case ExprKind::Elementwise:
      return fmt::format("{}({})", expr.call != nullptr ? expr.call->function->name() : opName(expr.op), operands);
    case ExprKind::Broadcast:
      return fmt::format("broadcast({})", operands);
    case ExprKind::Reduce:
      return fmt::format("reduce({}, {}, {})", opName(expr.op), spellNumber(expr.number, expr.output->dtype()),
                         operands);
    case ExprKind::Read:
      return fmt::format("read({}) {}", operands, mapText(expr.map));
    case ExprKind::Accumulate:
      return fmt::format("{}({}) {}", expr.op == Op::Add ? "accumulate" : "overwrite", operands, mapText(expr.map));
    case ExprKind::Write:
      return fmt::format("{}({}) {}", expr.op == Op::Add ? "atomic_add" : "write", operands, mapText(expr.map));
    case ExprKind::Library:
      return fmt::format("{}({})[{}]", expr.call->function->name(), operands, expr.result);
    case ExprKind::SparseProduct:
      return fmt::format("sparse_product({} entries, {})", expr.matrix->entryCount(), operands);
    case ExprKind::CheckIndex:
      break;
  }
  return fmt::format("check_index({}) {}", operands, mapText(expr.map));
}

}  // namespace

std::string toString(const TensorView& tensor) {
  std::vector<std::string> axes;
  for (const IterDomain* axis : tensor.loop()) {
    axes.push_back(axisText(*axis));
  }
  std::string text = fmt::format("{} {}[{}]", tensor.name(), typeName(tensor.dtype()), fmt::join(axes, ", "));
  if (tensor.memoryType() == MemoryType::Shared) {
    text += " shared";
  }
  return tensor.computeAtPosition() == 0 ? text : fmt::format("{} at {}", text, tensor.computeAtPosition());
}

std::string toString(const Fusion& fusion) {
  std::string text;
  for (const TensorView* input : fusion.inputs()) {
    text += fmt::format("input {} strides {}\n", toString(*input), indicesText(input->layout().strides));
  }
  for (const TensorView* tensor : fusion.liveTensors()) {
    if (tensor->definition() != nullptr) {
      text += fmt::format("{} = {}\n", toString(*tensor), exprText(*tensor->definition()));
    }
  }
  return text + fmt::format("output {}\n", namesOf(fusion.outputs()));
}

}  // namespace tsfuser
