#include "fuser/segment/joining.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/cost/small_kernels.h"
#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/schedule/accesses.h"
#include "fuser/schedule/row_limits.h"
#include "fuser/schedule/scan.h"
#include "fuser/segment/column_sums.h"
#include "fuser/segment/hazards.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// The hints are asked first, so that spaces which merely differ leave no guard behind.
bool areEqual(const Index& a, const Index& b) {
  return a.hint() == b.hint() && holds(equal(a, b));
}

// One coordinate for each axis of `space`, from those along its kept axes and those along its reduced ones.
Indices interleave(const IterationSpace& space, const Indices& kept, const Indices& reduced) {
  Indices coordinates;
  auto next_kept = kept.begin();
  auto next_reduced = reduced.begin();
  for (const IterationSpace::Axis& axis : space.axes()) {
    coordinates.push_back(axis.is_reduced ? *next_reduced++ : *next_kept++);
  }
  return coordinates;
}

// Whether the rows of a kernel with reductions run along memory.
bool hasInnerRows(const KernelGraph& graph) {
  return (graph.reduced() & axisBit(schedule::dominantAccess(schedule::accessesOf(graph)).innermost())) != 0;
}

std::unordered_set<const GlobalBuffer*> buffersOf(const KernelGraph& graph) {
  std::unordered_set<const GlobalBuffer*> buffers = graph.loadedBuffers();
  for (const KernelNode* root : graph.roots()) {
    if (root->writesMemory()) {
      buffers.insert(root->buffer());
    }
  }
  return buffers;
}

}  // namespace

OpenKernel::OpenKernel(const LoopNest& first)
    : graph_(first.graph.context(), first.graph.extents(first.graph.all()), first.graph.reduced()),
      first_sizes_(first.sizes) {
  GraphCopier(first.graph, graph_, graph_.variables(graph_.all())).copyRoots(first.storeAxes());
  graph_.is_tiled = first.graph.is_tiled;
  buffers_ = buffersOf(graph_);
  live_bytes_ = graph_.peakLiveBytes();
}

bool OpenKernel::sharesBuffer(const LoopNest& nest) const {
  const auto loaded = nest.graph.loadedBuffers();
  return std::any_of(loaded.begin(), loaded.end(), [&](const GlobalBuffer* x) { return buffers_.count(x) != 0; });
}

// The nest has as many points as the kernel, or as many as the kernel has rows.
std::optional<OpenKernel::Embedding> OpenKernel::embedAlike(const LoopNest& nest) const {
  const KernelGraph& own = nest.graph;
  const Indices kept = own.extents(own.kept());
  if (!nest.reduces()) {
    for (const AxisSet axes : {graph_.all(), graph_.kept()}) {
      if (areEqual(product(kept), graph_.count(axes))) {
        return Embedding{graph_.regroup(axes, kept), axes};
      }
    }
    return std::nullopt;
  }
  const Indices reduced = own.extents(own.reduced());
  const Index length = graph_.count(graph_.reduced());
  if (graph_.reduced() == 0 || product(reduced).hint() > length.hint() ||
      !areEqual(product(kept), graph_.count(graph_.kept()))) {
    return std::nullopt;
  }
  const Indices rows = graph_.regroup(graph_.kept(), kept);
  if (areEqual(product(reduced), length)) {
    return Embedding{interleave(own, rows, graph_.regroup(graph_.reduced(), reduced)),
                     nest.stores_rows ? graph_.all() : graph_.kept()};
  }
  // In a small kernel, shorter rows take the start of the longer ones.
  if (nest.stores_rows || !cost::hasFewPoints(graph_.count(graph_.all()), kSmallKernelPoints) ||
      !holds(product(reduced) <= length)) {
    return std::nullopt;
  }
  const Index position = graph_.position(graph_.reduced());
  return Embedding{interleave(own, rows, unflattenPosition(position, reduced)), graph_.kept(),
                   position < product(reduced)};
}

// In a small kernel, a nest with fewer points is done by the first threads.
std::optional<OpenKernel::Embedding> OpenKernel::embedInFirstThreads(const LoopNest& nest) const {
  const Index points = graph_.count(graph_.all());
  if (nest.reduces() || nest.points().hint() > points.hint() || points.hint() > kSmallKernelPoints) {
    return std::nullopt;
  }
  // One that takes longer than a launch gains little, and would take the kernel's other threads out of play meanwhile.
  const int64_t instructions = nest.graph.instructions();
  if (static_cast<double>(instructions * nest.points().hint()) * cost::kInstruction > cost::kLaunch ||
      instructions + graph_.instructions() > kMostInstructionsInTurn) {
    return std::nullopt;
  }
  holds(nest.points() <= points);
  cost::hasFewPoints(points, kSmallKernelPoints);  // for its guard
  const Index position = graph_.position(graph_.all());
  return Embedding{unflattenPosition(position, nest.graph.extents(nest.graph.all())), graph_.all(),
                   position < nest.points()};
}

const KernelNode* OpenKernel::storedValue(const node::Access& load) {
  // A load of an input sees it as it was before the call.
  for (const KernelNode* root : load.buffer->isInput() ? KernelNodes{} : graph_.roots()) {
    const auto* store = root->as<node::Store>();
    if (store != nullptr && !store->is_atomic && store->buffer == load.buffer && store->address == load.address &&
        allOf({store->predicate, load.predicate}) == load.predicate) {
      return graph_.zeroUnless(load.predicate, root->operands[0]);
    }
  }
  return nullptr;
}

const char* OpenKernel::commit(const KernelNodes& earlier, const DeviceProperties& device) {
  auto buffers = buffersOf(graph_);
  const int64_t live_bytes = graph_.peakLiveBytes();
  const char* refusal = nullptr;
  if (graph_.loadsOwnResult()) {
    refusal = "it needs results of other threads";
  } else if (buffers.size() > kMostKernelBuffers) {
    refusal = "the kernel would have too many parameters";
  } else if (graph_.instructions() > kMostKernelInstructions) {
    refusal = "the kernel would have too much code";
  } else if (live_bytes > std::max(kMostLiveBytes, live_bytes_)) {
    refusal = "the kernel would keep more values than its registers hold";
  } else if (!graph_.scans().empty()) {
    refusal = schedule::refuseScans(graph_);
  } else if (graph_.reduced() != 0) {
    refusal = schedule::refuseReduction(graph_, device);
  }
  if (refusal == nullptr) {
    buffers_ = std::move(buffers);
    live_bytes_ = live_bytes;
  } else {
    graph_.setRoots(earlier);
  }
  return refusal;
}

bool OpenKernel::couldTakeRowsOf(const LoopNest& nest) const {
  const KernelGraph& own = nest.graph;
  if (graph_.reduced() != 0 || !nest.reduces() || nest.stores_rows || nest.points().hint() <= kSmallKernelPoints ||
      graph_.extents(graph_.all()) != own.extents(own.all()) || !sharesBuffer(nest)) {
    return false;
  }
  const size_t innermost = schedule::dominantAccess(schedule::accessesOf(graph_)).innermost();
  return (own.reduced() & axisBit(innermost)) != 0;
}

const char* OpenKernel::join(const LoopNest& nest, const DeviceProperties& device) {
  if (!couldTakeRowsOf(nest)) {
    return joinAsItIs(nest, device);
  }
  KernelGraph with_rows(graph_.context(), graph_.extents(graph_.all()), nest.graph.reduced());
  GraphCopier(graph_, with_rows, with_rows.variables(with_rows.all())).copyRoots(with_rows.all());
  KernelGraph before = std::exchange(graph_, std::move(with_rows));
  const char* refusal = joinAsItIs(nest, device);
  if (refusal != nullptr) {
    graph_ = std::move(before);
  }
  return refusal;
}

const char* OpenKernel::joinAsItIs(const LoopNest& nest, const DeviceProperties& device) {
  if (nest.graph.isRagged() != graph_.isRagged()) {
    return "sums over a sorted index share a kernel only with one another";
  }
  const bool scans = !graph_.scans().empty();
  if (nest.reduces() && graph_.reduced() != 0 && scans == nest.graph.scans().empty()) {
    return "scans and reductions do not share a kernel";
  }
  std::optional<Embedding> embedding = embedAlike(nest);
  // A scan may have few threads, so other work joins it only to save a load.
  if (scans && !nest.reduces() &&
      (!embedding || embedding->store_axes != graph_.all() || nest.is_atomic || !sharesBuffer(nest))) {
    return "it does not follow the elements of a scan";
  }
  if (embedding && graph_.count(graph_.all()).hint() > kSmallKernelPoints) {
    if (!sharesBuffer(nest) && first_sizes_ != nest.sizes) {
      return "it has nothing in common with a large kernel";
    }
    if (nest.reduces() && hasInnerRows(graph_) != hasInnerRows(nest.graph)) {
      return "its rows lie otherwise in memory";
    }
  }
  embedding = embedding ? embedding : embedInFirstThreads(nest);
  if (!embedding) {
    return nest.reduces() ? "its rows are not those of an earlier kernel" : "it has another number of elements";
  }
  const KernelNodes earlier = graph_.roots();
  GraphCopier copier(nest.graph, graph_, embedding->coordinates, embedding->predicate);
  copier.forwardLoads([&](const node::Access& load) { return storedValue(load); });
  copier.copyRoots(embedding->store_axes);
  const auto races = [&](const KernelNode* root) { return root->isAtomic() && !meetsOnlyInThread(graph_, *root); };
  if (nest.adds_in_order &&
      std::any_of(graph_.roots().begin() + static_cast<std::ptrdiff_t>(earlier.size()), graph_.roots().end(), races)) {
    graph_.setRoots(earlier);
    return "it adds to the same elements, in an order that would not be fixed";
  }
  const char* refusal = commit(earlier, device);
  graph_.is_tiled = graph_.is_tiled || (refusal == nullptr && nest.graph.is_tiled);
  return refusal;
}

std::optional<LoopNest> OpenKernel::joinColumnSums(const LoopNest& nest, Buffers& buffers,
                                                   const DeviceProperties& device) {
  const std::optional<ColumnAxes> axes = graph_.reduced() == 0 ? std::nullopt : findColumnAxes(nest);
  const KernelGraph& own = nest.graph;
  if (!axes || !graph_.scans().empty() || graph_.isRagged() || own.isRagged() || !sharesBuffer(nest) ||
      !areEqual(own.count(axes->columns), graph_.count(graph_.reduced())) ||
      !areEqual(own.count(axes->batch | own.reduced()), graph_.count(graph_.kept()))) {
    return std::nullopt;
  }
  // The kernel's batch is those of its leading kept axes that hold as many points as the nest's.
  AxisSet batch = 0;
  for (size_t k = 0; k < graph_.axes().size() && graph_.count(batch).hint() < own.count(axes->batch).hint(); ++k) {
    batch |= graph_.kept() & axisBit(k);
  }
  const KernelGraph::ColumnParts before = graph_.columns;
  if (!areEqual(graph_.count(batch), own.count(axes->batch)) || (before.parts != 0 && before.batch != batch)) {
    return std::nullopt;
  }

  Indices coordinates = graph_.regroup(batch, own.extents(axes->batch));
  for (const Indices& more : {graph_.regroup(graph_.kept() & ~batch, own.extents(own.reduced())),
                              graph_.regroup(graph_.reduced(), own.extents(axes->columns))}) {
    coordinates.insert(coordinates.end(), more.begin(), more.end());
  }
  const int64_t parts = before.parts != 0 ? before.parts : schedule::chooseColumnParts(graph_, batch, device);
  const KernelNodes earlier = graph_.roots();
  graph_.columns = {batch, parts};
  GraphCopier copier(own, graph_, coordinates);
  copier.forwardLoads([&](const node::Access& load) { return storedValue(load); });
  const PartialSums partial_sums = storePartialSums(nest, copier, graph_, buffers);
  if (commit(earlier, device) != nullptr) {
    graph_.columns = before;
    return std::nullopt;
  }
  return finishPartialSums(nest, *axes, parts, partial_sums);
}

}  // namespace tsfuser::segment
