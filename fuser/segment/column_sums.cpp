#include "fuser/segment/column_sums.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/segment/scalarize.h"

namespace tsfuser::segment {
namespace {

bool variesAlongRow(const KernelGraph& graph, const KernelNode& node) {
  return (node.axes & graph.reduced()) != 0;
}

}  // namespace

std::optional<ColumnAxes> findColumnAxes(const LoopNest& nest) {
  const KernelGraph& graph = nest.graph;
  const KernelNodes live = graph.live();
  if (!nest.reduces() || nest.stores_rows ||
      std::any_of(live.begin(), live.end(), [&](const KernelNode* node) { return graph.revisitsRow(*node); })) {
    return std::nullopt;
  }
  ColumnAxes axes;
  for (size_t k = 0; k < graph.axes().size(); ++k) {
    if (!graph.axes()[k].is_reduced) {
      ((graph.reduced() & (axisBit(k) - 1)) == 0 ? axes.batch : axes.columns) |= axisBit(k);
    } else if (axes.columns != 0) {
      return std::nullopt;
    }
  }
  return axes;
}

PartialSums storePartialSums(const LoopNest& nest, GraphCopier& copier, KernelGraph& kernel, Buffers& buffers) {
  PartialSums partial_sums;
  for (const KernelNode* node : nest.graph.live()) {
    if (const auto* reduce = node->as<node::Reduce>()) {
      const GlobalBuffer* buffer =
          buffers.addScratch(node->dtype, nest.graph.count(nest.graph.kept()) * kernel.columns.parts);
      kernel.storeColumns({buffer, reduce->op}, copier.copy(node->operands[0]));
      partial_sums.emplace_back(node, buffer);
    } else if (node->is<node::Check>() && variesAlongRow(nest.graph, *node)) {
      copier.copy(node);
    }
  }
  return partial_sums;
}

LoopNest finishPartialSums(const LoopNest& nest, const ColumnAxes& axes, int64_t parts,
                           const PartialSums& partial_sums) {
  const KernelGraph& from = nest.graph;
  const bool is_long = parts > cost::kLongestUnrolledReduction;
  Indices extents = from.extents(from.kept());
  const auto batch_rank = static_cast<std::ptrdiff_t>(from.extents(axes.batch).size());
  if (is_long) {
    extents.insert(extents.begin() + batch_rank, parts);
  }
  LoopNest result = nest.withGraph({from.context(), extents, is_long ? axisBit(batch_rank) : 0});
  KernelGraph& graph = result.graph;

  Indices coordinates = graph.variables(graph.kept());
  coordinates.insert(coordinates.begin() + batch_rank, from.extents(from.reduced()).size(), 0);
  GraphCopier copier(from, graph, coordinates);
  const Index first_part = copier.copy(from.position(axes.batch)) * parts;
  const Index column = copier.copy(from.position(axes.columns));
  for (const auto& [node, buffer] : partial_sums) {
    KernelNodes loads;
    for (int64_t k = 0; k < (is_long ? 1 : parts); ++k) {
      const Index part = is_long ? graph.position(graph.reduced()) : k;
      loads.push_back(graph.load({buffer, (first_part + part) * from.count(axes.columns) + column, 1}));
    }
    const node::Reduce& reduce = *node->as<node::Reduce>();
    copier.replace(node, is_long ? graph.reduce(reduce, loads[0]) : reduceUnrolled(graph, reduce, node->dtype, loads));
  }
  for (const KernelNode* root : from.roots()) {
    if (!variesAlongRow(from, *root)) {
      copier.copyRoot(root, graph.kept());
    }
  }
  return result;
}

}  // namespace tsfuser::segment
