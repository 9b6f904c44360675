#include "fuser/segment/scatter.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/index/polynomial.h"

namespace tsfuser::segment {
namespace {

const Index& extentOf(const Index& variable) {
  return variable.node()->operands[0];
}

// Whether different values of its variables surely give different addresses, as they do with nested strides.
bool isInjective(const Index& address) {
  std::vector<HostMultiple> terms = hostMultiples(address);
  std::stable_sort(terms.begin(), terms.end(),
                   [](const HostMultiple& a, const HostMultiple& b) { return a.scale.hint() < b.scale.hint(); });
  Index reach = 0;
  for (const auto& [stride, variable] : terms) {
    if (variable == 1) {
      continue;
    }
    if (!isKind(variable, IndexKind::Variable) || !holds(stride > reach)) {
      return false;
    }
    reach = reach + stride * (extentOf(variable) - 1);
  }
  return true;
}

// The channels are the axes that the address runs along, while its looked-up indices stay the same.
Scatter byRows(LoopNest& nest, const KernelNode& store) {
  KernelGraph& graph = nest.graph;
  Scatter scatter{&nest, &store};
  scatter.address = store.access()->address;
  AxisSet direct = 0;
  AxisSet looked_up = 0;
  forEachVariable(scatter.address, [&](const Index& variable) {
    const bool is_lookup = std::count(store.lookups.begin(), store.lookups.end(), variable) != 0;
    (is_lookup ? looked_up : direct) |= graph.axesOf(variable);
    if (is_lookup) {
      scatter.key_variables.push_back(variable);
    }
  });
  scatter.edges = looked_up | (graph.all() & ~direct);
  const Indices batch = graph.variables(direct & looked_up);
  scatter.key_variables.insert(scatter.key_variables.begin(), batch.begin(), batch.end());
  scatter.key = graph.indexValue(flattenCoordinates(scatter.key_variables, scatter.keyExtents()), DataType::Int64);
  scatter.value = store.operands[0];
  return scatter;
}

// The key is the address itself.
Scatter byElements(LoopNest& nest, const KernelNode& store) {
  KernelGraph& graph = nest.graph;
  const auto& [target, address, predicate] = *store.access();
  const std::optional<Index> last = target->is_dense ? target->elements - 1 : upperBound(address);
  TSFUSER_SUPPORT(last.has_value(), "the addresses of a deterministic scatter have no known bound");
  Scatter scatter{&nest, &store, graph.all()};
  scatter.address = graph.context().variable(*last + 1);
  scatter.key_variables = scatter.address.isConstant() ? Indices{} : Indices{scatter.address};
  scatter.key = graph.zeroUnless(predicate, graph.indexValue(address, DataType::Int64));
  scatter.value = graph.zeroUnless(predicate, store.operands[0]);
  return scatter;
}

}  // namespace

Indices Scatter::keyExtents() const {
  Indices extents;
  std::transform(key_variables.begin(), key_variables.end(), std::back_inserter(extents), extentOf);
  return extents;
}

Indices Scatter::coordinates(const Index& position, const Indices& along_channels) const {
  const Indices along_edges = unflattenPosition(position, nest->graph.extents(edges));
  Indices result;
  auto next_edge = along_edges.begin();
  auto next_channel = along_channels.begin();
  for (size_t k = 0; k < nest->graph.axes().size(); ++k) {
    result.push_back((edges & axisBit(k)) != 0 ? *next_edge++ : *next_channel++);
  }
  return result;
}

std::optional<Scatter> asRowScatter(LoopNest& nest, const KernelNode& store) {
  return store.access()->predicate == 1 ? std::optional(byRows(nest, store)) : std::nullopt;
}

Scatter asDisjointScatter(LoopNest& nest, const KernelNode& store) {
  Scatter rows = byRows(nest, store);
  if ((rows.edges == 0 || store.access()->predicate == 1) && isInjective(rows.address)) {
    return rows;
  }
  return byElements(nest, store);
}

}  // namespace tsfuser::segment
