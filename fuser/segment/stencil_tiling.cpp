#include "fuser/segment/stencil_tiling.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "fuser/cost/cost_model.h"
#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/schedule/accesses.h"
#include "fuser/schedule/sizing.h"
#include "fuser/segment/axis_rewriting.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// The most bytes that a tile stores, its most points, and its longest side.
constexpr int64_t kMostStoredBytes = 64;
constexpr int64_t kMostPoints = 32;
constexpr int64_t kLongestSide = 8;
// The most bytes that a tile loads, which wait in registers.
constexpr int64_t kMostLoadedBytes = 672;
// A tile that leaves a point more than this share of its loads is not worth its registers.
constexpr double kMostShareOfLoads = 0.8;
// A thread takes several channels while its loads for one pixel are no more bytes than this.
constexpr int64_t kMostBytesPerPixel = 400;
// Tiling leaves each multiprocessor at least this many threads.
constexpr int64_t kLeastTilesPerMultiprocessor = 512;
// The cache serves a warp's strided load line by line, which takes as long as about this many instructions.
constexpr double kStridedLoadInstructions = 64;
// Fewer weights for each channel lie so close together that vectors fetch them.
constexpr size_t kLeastWeights = 5;

KernelNodes loadsOf(const KernelGraph& graph) {
  KernelNodes loads = graph.live();
  loads.erase(std::remove_if(loads.begin(), loads.end(), [](const KernelNode* x) { return !x->is<node::Load>(); }),
              loads.end());
  return loads;
}

// Whether each further point along `axis` finds at least half of its elements among those of the points before it. This
// is judged at a few points in the middle, for the sizes at hand.
bool slidesAlong(const KernelGraph& graph, size_t axis) {
  constexpr int64_t kPoints = 4;
  std::unordered_map<Index, int64_t> middle;
  for (const auto& each : graph.axes()) {
    middle[each.variable] = each.extent.hint() / 2 / kPoints * kPoints;
  }
  const Index& moved = graph.axes()[axis].variable;
  std::set<std::pair<const GlobalBuffer*, int64_t>> elements;
  int64_t loads = 0;
  for (const KernelNode* load : loadsOf(graph)) {
    if ((load->axes & axisBit(axis)) == 0) {
      continue;
    }
    if (!load->lookups.empty()) {
      return false;
    }
    ++loads;
    for (int64_t step = 0; step < kPoints; ++step) {
      const auto at = [&](const Index& variable) { return middle[variable] + (variable == moved ? step : 0); };
      elements.emplace(load->buffer(), hintAt(load->access()->address, at));
    }
  }
  return loads > 2 && 2 * static_cast<int64_t>(elements.size()) <= loads * (kPoints + 1);
}

// A side of at most `most` for a tile along an axis of `extent`, or 1. One that divides the axis wastes nothing.
int64_t chooseSide(const Index& extent, int64_t most) {
  for (int64_t side = most; 2 * side > most && side > 1; --side) {
    if (extent % side == 0) {
      return side;
    }
  }
  return holds(extent >= 2 * most) ? most : 1;
}

// A side along the innermost axis must be an aligned vector, or the accesses of a warp would not coalesce.
int64_t chooseVector(const Index& extent, int64_t most) {
  int64_t width = most;
  while (width > 1 && extent % width != 0) {
    width /= 2;
  }
  return width;
}

int64_t loadedBytes(const KernelGraph& graph) {
  int64_t bytes = 0;
  for (const KernelNode* load : loadsOf(graph)) {
    bytes += sizeOf(load->dtype);
  }
  return bytes;
}

// The most points that a tile of `nest` may have, a power of two. Sizes that change get fewer choices, as each is a
// variant.
int64_t mostPointsInTile(const LoopNest& nest, const DeviceProperties& device) {
  const int64_t least_tiles = kLeastTilesPerMultiprocessor * device.multiprocessors;
  const Index points = nest.points();
  const int64_t step = points.isConstant() ? 2 : 4;
  int64_t most = schedule::powerOfTwoBelow(
      std::min({kMostPoints / nest.unrolled, kMostStoredBytes / sizeOf(nest.target->dtype) / nest.unrolled,
                kMostNestInstructions * 3 / 2 / nest.graph.instructions()}));
  while (most > 1 && !holds(points >= most * least_tiles)) {
    most = most >= step * step ? most / step : 1;
  }
  return most;
}

// `plain` with tiles of at most `room` points along `axes`, of which the first is the innermost in memory. None if they
// would share too few loads, which they do only where two addresses come out as the same expression.
std::optional<LoopNest> tiled(const LoopNest& plain, schedule::AxisOrder axes, int64_t room) {
  std::optional<LoopNest> result;
  int64_t widest = kMaxVectorBytes / sizeOf(plain.target->dtype);
  if (!slidesAlong(plain.graph, axes[0])) {
    // Channels share no loads, so they leave most of the tile to the pixels.
    widest = std::min({widest, room / 4, kMostBytesPerPixel / loadedBytes(plain.graph)});
  }
  for (size_t k = 0; k < axes.size(); ++k) {
    const LoopNest& nest = result ? *result : plain;
    const size_t axis = axes[k];
    const Index extent = nest.graph.axes()[axis].extent;
    const size_t axis_count = nest.graph.axes().size();
    for (int64_t most = std::min(room, k == 0 ? schedule::powerOfTwoBelow(widest) : kLongestSide); most > 1;
         most /= 2) {
      const int64_t side = k == 0 ? chooseVector(extent, most) : chooseSide(extent, most);
      if (side == 1) {
        continue;
      }
      if (LoopNest larger = tileAxis(nest, axis, side); loadedBytes(larger.graph) <= kMostLoadedBytes) {
        result = std::move(larger);
        result->graph.is_tiled = true;
        room /= side;
        break;
      }
    }
    // An axis that is one tile long is gone.
    for (size_t& later : axes) {
      later -= later > axis && result && result->graph.axes().size() < axis_count ? 1 : 0;
    }
  }
  const auto bytesPerPoint = [](const LoopNest& nest) {
    return static_cast<double>(loadedBytes(nest.graph)) / static_cast<double>(nest.unrolled);
  };
  return result && bytesPerPoint(*result) < kMostShareOfLoads * bytesPerPoint(plain) ? std::move(result) : std::nullopt;
}

// The loads that vary along the innermost axis alone, and with a stride, so that each thread of a warp touches a sector
// of its own. All are of one type.
KernelNodes stridedWeights(const KernelGraph& graph, size_t axis) {
  KernelNodes weights;
  for (const KernelNode* load : loadsOf(graph)) {
    if (load->axes == axisBit(axis) && load->lookups.empty() && load->access()->predicate == 1 &&
        schedule::accessOf(graph, *load).strides[axis] > 1 && (weights.empty() || load->dtype == weights[0]->dtype)) {
      weights.push_back(load);
    }
  }
  return weights;
}

// Has `nest` read its strided weights from a copy, if that pays, and returns the nest that makes the copy.
std::optional<LoopNest> copyWeights(LoopNest& nest, size_t axis, int64_t tile_points, Buffers& buffers) {
  const KernelGraph& old = nest.graph;
  const KernelNodes weights = stridedWeights(old, axis);
  const Index channels = old.axes()[axis].extent;
  // The copy makes the same loads once, and a tile makes them once for all its pixels.
  const int64_t tiles = nest.points().hint() / std::min(tile_points, kLongestSide);
  const auto repeats = static_cast<double>(tiles - channels.hint());
  const double saving = static_cast<double>(weights.size()) * repeats * kStridedLoadInstructions * cost::kInstruction;
  if (weights.size() < kLeastWeights || !cost::isWorth(saving, cost::kLaunch / 2, nest.points())) {
    return std::nullopt;
  }
  const GlobalBuffer* copy = buffers.addScratch(weights[0]->dtype, channels * static_cast<int64_t>(weights.size()));
  LoopNest copying{{old.context(), {channels}, 0}, copy};
  KernelGraph graph(old.context(), old.extents(old.all()), 0);
  GraphCopier to_copying(old, copying.graph, Indices(old.axes().size(), copying.graph.axes()[0].variable));
  GraphCopier to_graph(old, graph, graph.variables(graph.all()));
  for (size_t k = 0; k < weights.size(); ++k) {
    const Index row = channels * static_cast<int64_t>(k);
    copying.graph.store({{copy, row + copying.graph.axes()[0].variable, 1}, false}, to_copying.copy(weights[k]),
                        copying.graph.all());
    to_graph.replace(weights[k], graph.load({copy, row + graph.axes()[axis].variable, 1}));
  }
  to_graph.copyRoots(graph.all());
  nest = nest.withGraph(std::move(graph));
  return copying;
}

// The first of `order`, and then the others along which `nest` slides. None if it is no stencil, or if its stores must
// each be made once.
schedule::AxisOrder axesToTile(const LoopNest& nest, const schedule::AxisOrder& order) {
  if (nest.is_atomic || nest.overwrites || nest.target->isInput()) {
    return {};
  }
  schedule::AxisOrder axes{order[0]};
  std::copy_if(order.begin() + 1, order.end(), std::back_inserter(axes),
               [&](size_t axis) { return slidesAlong(nest.graph, axis); });
  return axes.size() > 1 || slidesAlong(nest.graph, axes[0]) ? axes : schedule::AxisOrder{};
}

}  // namespace

LoopNests tileStencils(LoopNests nests, Buffers& buffers, const DeviceProperties& device) {
  LoopNests result;
  for (LoopNest& nest : nests) {
    if (const KernelGraph& graph = nest.graph; !nest.reduces() && !graph.axes().empty() && loadsOf(graph).size() > 2) {
      schedule::AxisOrder order =
          schedule::orderAxes(graph.all(), schedule::dominantAccess(schedule::accessesOf(graph)));
      std::reverse(order.begin(), order.end());
      const schedule::AxisOrder axes = axesToTile(nest, order);
      const int64_t room = axes.empty() ? 1 : mostPointsInTile(nest, device);
      if (std::optional<LoopNest> copying = copyWeights(nest, order[0], room, buffers)) {
        result.push_back(std::move(*copying));
      }
      if (std::optional<LoopNest> larger = room > 1 ? tiled(nest, axes, room) : std::nullopt) {
        nest = std::move(*larger);
      }
    }
    result.push_back(std::move(nest));
  }
  return result;
}

}  // namespace tsfuser::segment
