#include "fuser/segment/part_splitting.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/schedule/accesses.h"
#include "fuser/segment/axis_rewriting.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

double pointsOf(const LoopNest& nest) {
  return hintedProduct(nest.graph.extents(nest.graph.all()));
}

double arithmeticCost(const LoopNest& nest) {
  return static_cast<double>(nest.graph.instructions()) * pointsOf(nest) * cost::kInstruction;
}

// The ends of the parts of `axis`, in order, from 0 to its extent.
Indices sortedEnds(const KernelGraph& graph, size_t axis, Indices borders) {
  const Index extent = graph.axes()[axis].extent;
  std::stable_sort(borders.begin(), borders.end(), [](const Index& a, const Index& b) { return a.hint() < b.hint(); });
  Indices ends{0};
  for (const Index& border : borders) {
    if (holds(border > ends.back()) && holds(border < extent)) {
      ends.push_back(border);
    }
  }
  ends.push_back(extent);
  return ends;
}

// The bytes that a part wastes because each run of its stores begins and ends inside a sector.
double wastedBytes(const LoopNest& whole, size_t axis) {
  const std::vector<schedule::Access> accesses = schedule::accessesOf(whole.graph);
  const auto store = std::find_if(accesses.begin(), accesses.end(), [](const auto& x) { return !x.isLoad(); });
  double runs = 1;
  for (size_t k = 0; k < store->strides.size(); ++k) {
    // A step along an axis of looked-up indices shows no stride, and may go anywhere.
    const bool is_outer =
        store->strides[k] == 0 ? (store->node->axes & axisBit(k)) != 0 : store->strides[k] > store->strides[axis];
    runs *= k != axis && is_outer ? static_cast<double>(whole.graph.axes()[k].extent.hint()) : 1;
  }
  return runs * 2 * cost::kSectorBytes;  // a sector that is written in part is read first
}

bool areFaster(const LoopNests& parts, const LoopNest& whole, size_t axis) {
  double bytes = 0;
  double time = static_cast<double>(parts.size()) * wastedBytes(whole, axis);
  double launches = 0;
  for (const LoopNest& part : parts) {
    const auto moved = static_cast<double>(schedule::bytesMoved(part.graph).hint());
    bytes += moved;
    time += cost::kernelCost(moved, arithmeticCost(part));
    // A small part joins others, as far as a kernel has room for their buffers.
    launches += pointsOf(part) > kSmallKernelPoints ? 1 : 2.0 / kMostKernelBuffers;
  }
  return cost::isWorth(cost::kernelCost(bytes, arithmeticCost(whole)) - time, std::max(launches, 1.0) * cost::kLaunch,
                       whole.points());
}

}  // namespace

Borders findBorders(const KernelGraph& graph) {
  Borders borders;
  for (const KernelNode* node : graph.live()) {
    if (const auto* value = node->as<node::IndexValue>()) {
      addBorders(graph, value->index, borders);
    } else if (const auto* load = node->as<node::Load>()) {
      addBorders(graph, load->predicate, borders);
    }
  }
  return borders;
}

LoopNests splitIntoParts(const LoopNest& nest) {
  // One part of a write in place could come before another part's loads, and would have to be staged.
  const Borders borders = nest.graph.loadedBuffers().count(nest.target) == 0 ? findBorders(nest.graph) : Borders{};
  // The parts are not even built unless the whole takes a launch's worth of time for arithmetic.
  const double points = pointsOf(nest);
  const double exposed = cost::exposedCost(static_cast<double>(nest.graph.instructions()) * points, points);
  if (borders.empty() || !cost::isWorth(exposed, cost::kLaunch, nest.points())) {
    return {};
  }
  for (const auto& [axis, unsorted] : borders) {
    const Indices ends = sortedEnds(nest.graph, axis, unsorted);
    LoopNests parts;
    for (size_t k = 0; k + 1 < ends.size(); ++k) {
      if (LoopNest part = restrictAxis(nest, axis, ends[k], ends[k + 1]); part.graph.writesMemory()) {
        parts.push_back(std::move(part));
      }
    }
    if (parts.size() > 1 && areFaster(parts, nest, axis)) {
      return parts;
    }
  }
  return {};
}

}  // namespace tsfuser::segment
