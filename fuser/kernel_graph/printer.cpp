#include "fuser/kernel_graph/printer.h"

#include <fmt/ranges.h>

#include "fuser/ops/primitive_table.h"
#include "fuser/overloaded.h"

namespace tsfuser {
namespace {

std::string axesText(const KernelGraph& graph, AxisSet axes) {
  std::vector<std::string> texts;
  for (size_t k = 0; k < graph.axes().size(); ++k) {
    if ((axes & axisBit(k)) != 0) {
      texts.push_back(fmt::format("{} < {}", toString(graph.axes()[k].variable), toString(graph.axes()[k].extent)));
    }
  }
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

std::string predicateText(const Index& predicate) {
  return predicate == 1 ? "" : " if " + toString(predicate);
}

std::string elementText(const node::Access& access) {
  return fmt::format("{}[{}]", toString(*access.buffer), toString(access.address));
}

// `operands` are the names of the node's own operands.
std::string operationText(const KernelNode& node, const std::string& operands) {
  return std::visit(
      Overloaded{
          [&](const node::Constant& constant) { return spellNumber(constant.number, node.dtype); },
          [&](const node::Scalar& scalar) { return toString(*scalar.buffer); },
          [&](const node::IndexValue& value) { return toString(value.index); },
          [&](const node::RaggedCoordinate& ragged) {
            return fmt::format("{} while below {}", toString(ragged.coordinate), operands);
          },
          [&](const node::Elementwise& op) { return fmt::format("{}({})", opName(op.op), operands); },
          [&](const node::Load& load) { return elementText(load) + predicateText(load.predicate); },
          [&](const node::Store& store) {
            return fmt::format("{} {} {}{}", elementText(store), store.is_atomic ? "+=" : "=", operands,
                               predicateText(store.predicate));
          },
          [&](const node::Check& check) {
            return fmt::format("check({} < {}){}", operands, toString(check.bound), predicateText(check.predicate));
          },
          [&](const node::Reduce& reduce) {
            return fmt::format("reduce({}, {}, {})", opName(reduce.op), spellNumber(reduce.initial, node.dtype),
                               operands);
          },
          [&](const node::Scan& scan) {
            return fmt::format("{}{}({})", scan.is_reversed ? "reversed_" : "", scanName(scan.kind), operands);
          },
          [&](const node::ColumnStore& store) {
            return fmt::format("{} = reduce_columns({}, {})", toString(*store.buffer), opName(store.op), operands);
          }},
      node.operation);
}

}  // namespace

std::string toString(const GlobalBuffer& buffer) {
  const char* kind = buffer.isInput() ? "input" : buffer.isScratch() ? "scratch" : "output";
  return fmt::format("{}{}", kind, buffer.parameter.number);
}

std::string toString(const KernelGraph& graph) {
  std::string text = "kernel over " + axesText(graph, graph.kept());
  if (graph.reduced() != 0) {
    text += ", reducing " + axesText(graph, graph.reduced());
  }
  if (graph.columns.parts != 0) {
    text += fmt::format(", in {} parts for each of {}", graph.columns.parts, axesText(graph, graph.columns.batch));
  }
  text += '\n';

  std::unordered_map<const KernelNode*, std::string> names;
  for (const KernelNode* node : graph.live()) {
    std::vector<std::string> operands;
    std::string lookups;
    const size_t own = node->operands.size() - node->lookups.size();
    for (size_t k = 0; k < node->operands.size(); ++k) {
      if (k < own) {
        operands.push_back(names.at(node->operands[k]));
      } else {
        lookups += fmt::format(" with {} = {}", toString(node->lookups[k - own]), names.at(node->operands[k]));
      }
    }
    text += "  ";
    if (!node->writesMemory()) {
      const std::string name = fmt::format("v{}", names.size());
      text += fmt::format("{} {} = ", name, typeName(node->dtype));
      names.emplace(node, name);
    }
    text += operationText(*node, fmt::format("{}", fmt::join(operands, ", "))) + lookups + "\n";
  }
  return text;
}

}  // namespace tsfuser
