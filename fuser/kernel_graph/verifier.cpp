#include "fuser/kernel_graph/verifier.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/kernel_graph/printer.h"

namespace tsfuser {
namespace {

// What is wrong with `node`, or null.
const char* findFault(const KernelGraph& graph, const KernelNode& node) {
  if (node.buffer() != nullptr && node.buffer()->dtype != node.dtype) {
    return "a buffer is accessed with another type than its own";
  }
  if (node.writesMemory() && node.buffer()->is_scalar) {
    return "an input that is passed by value is written";
  }
  if (node.is<node::Store>() && node.axes != graph.all() && node.axes != graph.kept()) {
    return "a store is made neither at each point nor once for each row";
  }
  if ((node.is<node::Reduce>() || node.is<node::ColumnStore>()) && graph.reduced() == 0) {
    return "a reduction has no axis to run along";
  }
  if (node.is<node::ColumnStore>() && graph.columns.parts == 0) {
    return "a column store has no parts";
  }
  if (node.isOp(Op::Where) && (node.operands[1]->dtype != node.dtype || node.operands[2]->dtype != node.dtype)) {
    return "the branches of a choice differ in type";
  }
  return nullptr;
}

// Whether `node` goes along the reduced axis by itself, and not because an operand does.
bool ignoresRowLength(const KernelGraph& graph, const KernelNode& node) {
  return (node.is<node::Reduce>() || (node.axes & graph.reduced()) != 0) &&
         std::none_of(node.operands.begin(), node.operands.end(),
                      [&](const KernelNode* operand) { return (operand->axes & graph.reduced()) != 0; });
}

const char* findFault(const KernelGraph& graph) {
  if (!graph.writesMemory()) {
    return "nothing is stored";
  }
  if ((graph.columns.batch & ~graph.kept()) != 0) {
    return "the batch of the column stores has a reduced axis";
  }
  if (graph.loadsOwnResult()) {
    return "a buffer is loaded by the kernel that fills it";
  }
  if (!graph.scans().empty()) {
    const KernelNodes live = graph.live();
    const auto reduces = [](const KernelNode* x) { return x->is<node::Reduce>() || x->is<node::ColumnStore>(); };
    if (graph.extents(graph.reduced()).size() != 1 || std::any_of(live.begin(), live.end(), reduces)) {
      return "a scan does not have one axis to itself";
    }
  }
  const KernelNodes ragged = graph.raggedCoordinates();
  if (ragged.size() > 1) {
    return "a row has two lengths";
  }
  for (const KernelNode* node : graph.live()) {
    if (!ragged.empty() && node != ragged[0] && ignoresRowLength(graph, *node)) {
      return "a ragged row is walked without regard to its length";
    }
    if (const char* fault = findFault(graph, *node)) {
      return fault;
    }
  }
  return nullptr;
}

}  // namespace

void verify(const KernelGraph& graph) {
  const char* fault = findFault(graph);
  TSFUSER_ASSERT(fault == nullptr, "{}, in the {}", fault, toString(graph));
}

}  // namespace tsfuser
