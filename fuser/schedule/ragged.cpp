#include "fuser/schedule/ragged.h"

#include <algorithm>

#include "fuser/schedule/row_limits.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using namespace ragged;  // NOLINT(google-build-using-namespace): its tuning numbers

// Vectors are for kernels with few totals, and with enough channels that a warp still stays within one run.
int64_t chooseWidth(KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& channels,
                    const DeviceProperties& device) {
  const int64_t fitting = std::min(kMostVectorTotalBytes, mostAccumulatorBytes(device)) / accumulatorBytes(graph);
  const int64_t most = std::min({kMostVectorWidth, powerOfTwoBelow(fitting), mostPointsPerThread(graph, false)});
  return most > 1 && holds(countOf(graph, channels) >= most * kWarpSize)
             ? chooseVectorWidth(graph, accesses, channels, most)
             : 1;
}

}  // namespace

RaggedParams chooseRagged(KernelGraph& graph, const DeviceProperties& device) {
  const KernelNode& coordinate = *graph.raggedCoordinates().at(0);
  const std::vector<Access> accesses = accessesOf(graph);
  const Access& main = dominantAccess(accesses);
  RaggedParams params;
  params.runs = orderAxes(graph.kept() & coordinate.axes, main);
  params.channels = orderAxes(graph.kept() & ~coordinate.axes, main);
  params.reduced = orderAxes(graph.reduced(), main);
  params.vector_width = chooseWidth(graph, accesses, params.channels, device);

  const Index runs = countOf(graph, params.runs);
  const Index vectors = ceilDiv(countOf(graph, params.channels), params.vector_width);
  const int64_t largest = std::min(kLargestBlock, device.max_threads_per_block);
  int64_t across = std::min(powerOfTwoAbove(sizeClass(vectors, kWarpSize / 16, kWarpSize / 4, 4)), kWarpSize);

  // Threads share a run if it may be long, or if the device would otherwise be idle and each still gets a few steps.
  const int64_t busy = device.multiprocessors * device.max_threads_per_multiprocessor / kBusyShare;
  const Index sharing = minOf(ceilDiv(busy, runs * vectors),
                              coordinate.as<node::RaggedCoordinate>()->total_length / (runs * kLeastSteps));
  const int64_t least = graph.count(graph.reduced()).highest() <= kLongestLoneRun ? 1 : kThreadsPerLongRun;
  const int64_t most = largest / across;
  const int64_t along = std::min(std::max(powerOfTwoAbove(sizeClass(sharing, least, most - 1, 4)), least), most);
  if (const Index blocks = sharing / along; along == most && holds(blocks > 1)) {
    graph.context().notePositive(blocks);
    params.blocks_per_run = blocks;
  }

  // A block lives as long as its longest run, so it rather takes more channels than more runs.
  const int64_t block = std::max(across * along, std::min(kBlock, largest));
  while (across * along < block && vectors % (2 * across) == 0) {
    across *= 2;
  }
  params.threads_across_channels = across;
  params.threads_per_run = along;
  params.runs_per_block = std::min(block / (across * along), kMostRunsPerBlock);
  return params;
}

KernelFusion applyRagged(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                         const RaggedParams& params) {
  using P = ParallelType;
  KernelFusion kernel(graph, context, {params.runs, params.channels, params.reduced});
  for (const KernelFusion::Member& member : kernel.members()) {
    TensorView* tensor = member.tensor;
    tensor->split(2, params.blocks_per_run * params.threads_per_run)->split(3, params.threads_per_run);
    tensor->split(1, params.threads_across_channels * params.vector_width)->split(2, params.vector_width);
    tensor->split(0, params.runs_per_block)->merge(0, 2)->reorder({{3, 6}, {4, 5}});
    // [tiles, runs, threads across | blocks, threads, steps, vector]
    int axis = 0;
    for (const P type : {P::BIDx, P::TIDz, P::TIDx, P::BIDy, P::TIDy, P::Serial, P::Vectorize}) {
      tensor->axis(axis++)->parallelize(type);
    }
    if (member.node->is<node::RaggedCoordinate>()) {
      kernel.lowering.ragged_coordinate = tensor;
    }
  }
  // The positions, among those loops, of the start of a run and of the start of one step along it.
  constexpr int kRun = 3;
  constexpr int kStep = 6;
  kernel.inlineMembers([&](const KernelFusion::Member& member) {
    return (member.axes & graph.reduced()) == 0 || member.node->is<node::Reduce>() ? kRun : kStep;
  });
  kernel.scheduler = "ragged_reduction";
  kernel.vector_width = params.vector_width;
  return kernel;
}

}  // namespace tsfuser::schedule
