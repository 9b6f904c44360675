#include "fuser/segment/axis_rewriting.h"

#include <algorithm>

#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/schedule/row_limits.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// Builds a nest in which other axes, or none, stand in the place of one.
class AxisRewriter {
 public:
  AxisRewriter(const LoopNest& nest, size_t axis, const Indices& extents)
      : from_(nest.graph), axis_(axis), result_(nest.withGraph(emptyGraph(extents))) {}

  // The row-major position along the new axes.
  Index position() const { return result_.graph.position(newAxes()); }
  const KernelGraph& graph() const { return result_.graph; }

  // Adds the nest's stores for the points that had `coordinate` along the old axis.
  void copyAt(const Index& coordinate) {
    Indices coordinates = result_.graph.variables(result_.graph.all() & ~newAxes());
    coordinates.insert(coordinates.begin() + static_cast<std::ptrdiff_t>(axis_), coordinate);
    GraphCopier(from_, result_.graph, coordinates).copyRoots(result_.storeAxes());
  }

  LoopNest take() { return std::move(result_); }

 private:
  KernelGraph emptyGraph(const Indices& replacements) const {
    Indices extents;
    AxisSet reduced = 0;
    for (size_t k = 0; k < from_.axes().size(); ++k) {
      for (const Index& extent : k == axis_ ? replacements : Indices{from_.axes()[k].extent}) {
        if (extent.highest() > 1) {
          reduced |= from_.axes()[k].is_reduced ? axisBit(extents.size()) : 0;
          extents.push_back(extent);
        }
      }
    }
    return {from_.context(), extents, reduced};
  }

  AxisSet newAxes() const { return (axisBit(result_.graph.axes().size() + 1 - from_.axes().size()) - 1) << axis_; }

  const KernelGraph& from_;
  size_t axis_;
  LoopNest result_;
};

// A part of a nest may have none of its reductions, and then has no rows.
LoopNest withoutIdleRows(LoopNest nest) {
  const KernelNodes live = nest.graph.live();
  if (!nest.reduces() || std::any_of(live.begin(), live.end(), std::mem_fn(&KernelNode::is<node::Reduce>))) {
    return nest;
  }
  const AxisSet axes = nest.storeAxes();
  LoopNest result = nest.withGraph({nest.graph.context(), nest.graph.extents(axes), 0});
  result.stores_rows = false;
  Indices coordinates;
  auto next = result.graph.axes().begin();
  for (size_t k = 0; k < nest.graph.axes().size(); ++k) {
    coordinates.push_back((axes & axisBit(k)) == 0 ? 0 : next++->variable);
  }
  GraphCopier(nest.graph, result.graph, coordinates).copyRoots(result.graph.all());
  return result;
}

}  // namespace

LoopNest splitAxis(const LoopNest& nest, const AxisSplit& split) {
  AxisRewriter rewriter(nest, split.axis, {split.outer, split.inner});
  rewriter.copyAt(rewriter.position());
  return rewriter.take();
}

std::optional<LoopNest> unrollAxis(const LoopNest& nest, size_t axis, int64_t parts, const DeviceProperties& device) {
  const Index length = nest.graph.axes()[axis].extent / parts;
  // Without the unrolling, each point along the axis would compute the same long reduction.
  const KernelNodes live = nest.graph.live();
  const bool shares_reduction = std::any_of(live.begin(), live.end(), [&](const KernelNode* node) {
    return node->is<node::Reduce>() && (node->axes & axisBit(axis)) == 0;
  });
  const int64_t most = shares_reduction                   ? kShortAxis
                       : nest.is_atomic || nest.reduces() ? kMostUnrolledIfShared
                                                          : kMostUnrolled;
  if (parts > most / nest.unrolled) {
    return std::nullopt;
  }
  const bool has_idle_threads = nest.points().highest() <= kFewPoints && !shares_reduction;
  const int64_t most_instructions =
      has_idle_threads ? std::max(kMostUnrolledIfFew, nest.graph.instructions() * 3 / 2) : kMostKernelInstructions;
  AxisRewriter rewriter(nest, axis, {length});
  for (int64_t part = 0; part < parts; ++part) {
    rewriter.copyAt(part * length + rewriter.position());
    if (rewriter.graph().instructions() > std::min(most_instructions, kMostKernelInstructions)) {
      return std::nullopt;
    }
  }
  const KernelNodes unrolled = rewriter.graph().live();
  const auto isLoad = [](const KernelNode* node) { return node->is<node::Load>(); };
  if (std::count_if(unrolled.begin(), unrolled.end(), isLoad) > kMostUnrolledLoads ||
      schedule::accumulatorBytes(rewriter.graph()) > schedule::mostAccumulatorBytes(device)) {
    return std::nullopt;
  }
  LoopNest result = rewriter.take();
  result.unrolled *= parts;
  return result;
}

LoopNest tileAxis(const LoopNest& nest, size_t axis, int64_t length) {
  const Index extent = nest.graph.axes()[axis].extent;
  AxisRewriter rewriter(nest, axis, {ceilDiv(extent, length)});
  const Index start = rewriter.position() * length;
  for (int64_t k = 0; k < length; ++k) {
    rewriter.copyAt((extent % length == 0 ? start : minOf(start, extent - length)) + k);
  }
  LoopNest result = rewriter.take();
  result.unrolled *= length;
  return result;
}

LoopNest restrictAxis(const LoopNest& nest, size_t axis, const Index& begin, const Index& end) {
  AxisRewriter rewriter(nest, axis, {end - begin});
  rewriter.copyAt(begin + rewriter.position());
  return withoutIdleRows(rewriter.take());
}

}  // namespace tsfuser::segment
