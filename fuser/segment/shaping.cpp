#include "fuser/segment/shaping.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/schedule/accesses.h"
#include "fuser/segment/axis_rewriting.h"
#include "fuser/segment/limits.h"
#include "fuser/segment/part_splitting.h"

namespace tsfuser::segment {
namespace {

// To give each point one element of each of `parts` equal parts of `axis`.
struct Unrolling {
  size_t axis;
  int64_t parts;
};

using Unrollings = std::vector<Unrolling>;

void proposeWhole(const KernelGraph& graph, size_t axis, Unrollings& proposals) {
  if (const Index& extent = graph.axes()[axis].extent; extent.isConstant()) {
    proposals.push_back({axis, extent.constant()});
  }
}

// The choices along a stack, or along a cat of equal parts, fold away once a thread takes all the parts.
void proposeForBorders(const KernelGraph& graph, size_t axis, const Indices& borders, Unrollings& proposals) {
  const Index extent = graph.axes()[axis].extent;
  const bool is_stack =
      extent.highest() <= std::max(kShortAxis, kMostUnrolledParts * static_cast<int64_t>(borders.size()));
  // Along the innermost axis the whole is better, as the thread then stores neighbours.
  const bool is_innermost = axis + 1 == graph.axes().size();
  if (is_stack && is_innermost) {
    proposeWhole(graph, axis, proposals);
  }
  for (int64_t parts = 2; parts <= kMostUnrolledParts; ++parts) {
    const Index length = extent / parts;
    const auto isAligned = [&](const Index& border) {
      return length.hint() > 0 && border == length * (border.hint() / length.hint());
    };
    if (length * parts == extent && length.lowest() > 1 && std::all_of(borders.begin(), borders.end(), isAligned)) {
      proposals.push_back({axis, parts});
    }
  }
  if (is_stack && !is_innermost) {
    proposeWhole(graph, axis, proposals);
  }
}

// Whether an address takes the coordinate along a short axis round in a circle, as in a cross product.
bool isRotated(const KernelGraph& graph, const KernelNodes& live, size_t axis) {
  bool found = false;
  for (const KernelNode* node : graph.axes()[axis].extent.highest() <= kMostUnrolledParts ? live : KernelNodes{}) {
    forEachPart(node->is<node::Load>() ? node->access()->address : 0,
                [&](const Index& part) { found = found || (takesDigit(part) && graph.axesOf(part) == axisBit(axis)); });
  }
  return found;
}

// Whether the points along a short axis have so much work in common that one thread should do it for all of them.
bool sharesWork(const KernelGraph& graph, const KernelNodes& live, size_t axis) {
  const int64_t extent = graph.axes()[axis].extent.highest();
  if (extent > kShortAxis) {
    return false;
  }
  const schedule::AxisOrder rest =
      schedule::orderAxes(graph.all() & ~axisBit(axis), schedule::dominantAccess(schedule::accessesOf(graph)));
  const AxisSet innermost = rest.empty() ? 0 : axisBit(rest.back());
  std::unordered_map<const GlobalBuffer*, int64_t> loads;
  int64_t instructions = 0;
  for (const KernelNode* node : live) {
    if ((node->axes & axisBit(axis)) != 0) {
      continue;
    }
    // A reduction that is used along the axis: a long one, or a short one that reads as many elements as it has.
    if (node->is<node::Reduce>() || (node->is<node::Load>() && ++loads[node->buffer()] == extent)) {
      return true;
    }
    // A tile shares among its rows what is the same along many of them, and leaves each thread whole vectors.
    const AxisSet others = graph.all() & ~node->axes & ~axisBit(axis);
    const bool is_tiled = (node->axes & innermost) != 0 && graph.count(others).hint() > kShortAxis;
    instructions += node->axes == 0 || is_tiled ? 0 : node->instructions();
  }
  // Fewer threads are slower in a small kernel, so the saving must be as much as a launch.
  const Index points = graph.count(graph.all());
  const auto count = static_cast<double>(points.hint());
  return cost::isWorth(cost::exposedCost(static_cast<double>(instructions) * count, count), cost::kLaunch, points);
}

std::optional<LoopNest> unrollFirst(const LoopNest& nest, const Unrollings& proposals, const DeviceProperties& device) {
  for (const auto& [axis, parts] : proposals) {
    if (std::optional<LoopNest> unrolled = unrollAxis(nest, axis, parts, device)) {
      return unrolled;
    }
  }
  return std::nullopt;
}

// `nest` with one axis split or unrolled, if any should be. Inner axes are unrolled first.
std::optional<LoopNest> improve(const LoopNest& nest, const DeviceProperties& device) {
  const KernelGraph& graph = nest.graph;
  const KernelNodes live = graph.live();
  Indices addresses;
  for (const KernelNode* node : live) {
    addresses.push_back(node->access() == nullptr ? 0 : node->access()->address);
  }
  if (const std::optional<AxisSplit> split = findSplit(graph, addresses)) {
    return splitAxis(nest, *split);
  }

  Unrollings proposals;
  const Borders borders = findBorders(graph);
  for (auto entry = borders.rbegin(); entry != borders.rend(); ++entry) {
    proposeForBorders(graph, entry->first, entry->second, proposals);
  }
  for (size_t axis = graph.axes().size(); axis-- > 0;) {
    if (!graph.axes()[axis].is_reduced && (isRotated(graph, live, axis) || sharesWork(graph, live, axis))) {
      proposeWhole(graph, axis, proposals);
    }
  }
  return unrollFirst(nest, proposals, device);
}

// Every step adds an axis or unrolls one, and both have limits.
void shapeInto(LoopNest nest, const DeviceProperties& device, LoopNests& shaped) {
  while (std::optional<LoopNest> better = improve(nest, device)) {
    nest = std::move(*better);
  }
  LoopNests parts = splitIntoParts(nest);
  if (parts.empty()) {
    shaped.push_back(std::move(nest));
  }
  for (LoopNest& part : parts) {
    shapeInto(std::move(part), device, shaped);
  }
}

// A result of shape [n, 3] that reads the same buffers as one of shape [n] is unrolled, so that both have n points.
void unrollToMatch(LoopNests& nests, const DeviceProperties& device) {
  std::unordered_map<Index, std::unordered_set<const GlobalBuffer*>> loaded_at;  // by a number of points
  const auto record = [&](const LoopNest& nest) { loaded_at[nest.points()].merge(nest.graph.loadedBuffers()); };
  for (const LoopNest& nest : nests) {
    if (!nest.reduces()) {
      record(nest);
    }
  }
  for (LoopNest& nest : nests) {
    const KernelGraph& graph = nest.graph;
    const auto loaded = graph.loadedBuffers();
    Unrollings proposals;
    for (size_t axis = nest.reduces() ? 0 : graph.axes().size(); axis-- > 0;) {
      const auto others = loaded_at.find(graph.count(graph.all() & ~axisBit(axis)));
      if (graph.axes()[axis].extent.highest() <= kMostUnrolledParts && others != loaded_at.end() &&
          std::any_of(loaded.begin(), loaded.end(), [&](const auto* x) { return others->second.count(x) != 0; })) {
        proposeWhole(graph, axis, proposals);
      }
    }
    if (std::optional<LoopNest> unrolled = unrollFirst(nest, proposals, device)) {
      nest = std::move(*unrolled);
      record(nest);
    }
  }
}

}  // namespace

LoopNests shapeNests(LoopNests nests, const DeviceProperties& device) {
  LoopNests shaped;
  for (LoopNest& nest : nests) {
    // A scan must keep its axis whole.
    if (nest.graph.scans().empty()) {
      shapeInto(std::move(nest), device, shaped);
    } else {
      shaped.push_back(std::move(nest));
    }
  }
  unrollToMatch(shaped, device);
  return shaped;
}

}  // namespace tsfuser::segment
