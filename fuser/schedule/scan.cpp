#include "fuser/schedule/scan.h"

#include <algorithm>

#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using namespace scanning;  // NOLINT(google-build-using-namespace): its tuning numbers

// The bytes that the scans carry along one row.
int64_t carryBytes(const KernelGraph& graph) {
  int64_t bytes = 0;
  for (const KernelNode* scan : graph.scans()) {
    bytes += static_cast<int64_t>(scan->operands.size()) * sizeOf(scan->dtype);
  }
  return bytes;
}

// Whether combining two values takes longer than moving them. A thread then takes one long run at each step, since each
// run costs about as many combinations again among the threads.
bool combinesSlowly(const KernelGraph& graph) {
  const KernelNodes scans = graph.scans();
  return std::any_of(scans.begin(), scans.end(),
                     [](const KernelNode* scan) { return scan->as<node::Scan>()->kind == ScanKind::LogSumExp; });
}

// The threads, from `least` to `most`, that must share each of `rows` rows to keep the device busy.
int64_t threadsToFill(const Index& rows, int64_t least, int64_t most, const DeviceProperties& device) {
  const int64_t busy = device.multiprocessors * device.max_threads_per_multiprocessor / kBusyShare;
  const int64_t wanted = sizeClass(ceilDiv(busy, rows), least, most / kClassGrowth, kClassGrowth);
  return std::min(std::max(powerOfTwoAbove(wanted), least), most);
}

// Rows that lie along memory: neighbouring threads share a row. If they are one warp, they need no barrier.
void sizeInner(KernelGraph& graph, int64_t points, const DeviceProperties& device, ScanParams& params) {
  const int64_t most_run = std::min(points, kLongestRun);
  params.run = std::max(chooseVectorWidth(graph, accessesOf(graph), params.scanned, most_run),
                        combinesSlowly(graph) ? most_run : std::min(most_run, kShortestRun));
  params.vector_width = params.run;

  const int64_t length = sizeClass(graph.count(graph.reduced()), kShortRow, kLongRow, kClassGrowth);
  const int64_t runs = divideUp(length, params.run);
  params.threads_per_row = powerOfTwoAbove(runs);
  if (runs > kWarpSize) {
    const int64_t largest = powerOfTwoBelow(std::min(kLargestBlock, device.max_threads_per_block));
    params.threads_per_row =
        std::min(params.threads_per_row, threadsToFill(graph.count(graph.kept()), kWarpSize, largest, device));
  }
  if (params.kept.empty()) {
    params.threads_per_row = std::max(params.threads_per_row, kWarpSize);  // shuffles need a whole warp
  } else {
    const int64_t block = powerOfTwoBelow(std::min(kInnerBlock, device.max_threads_per_block));
    params.threads_across_rows = std::max<int64_t>(block / params.threads_per_row, 1);
  }
  params.tiles = std::min(divideUp(runs, params.threads_per_row), points / params.run);
}

// Rows that lie across memory: neighbouring threads take neighbouring rows, and share them only if there are few.
void sizeOuter(KernelGraph& graph, int64_t points, const DeviceProperties& device, ScanParams& params) {
  if (!combinesSlowly(graph) && holds(graph.count(graph.kept()) >= kRowsForVectors * device.multiprocessors)) {
    params.vector_width = chooseVectorWidth(graph, accessesOf(graph), params.kept, std::min(points, kMostOuterWidth));
  }
  params.run = std::min(points / params.vector_width, kLongestRun);
  const Index vectors = ceilDiv(graph.count(graph.kept()), params.vector_width);
  const Index length = graph.count(graph.reduced());
  const int64_t block = powerOfTwoBelow(std::min(kOuterBlock, device.max_threads_per_block));
  params.threads_per_row = threadsToFill(vectors, 1, std::min(kMostThreadsPerOuterRow, block), device);
  if (length.isConstant()) {
    params.threads_per_row = std::min(params.threads_per_row, powerOfTwoAbove(divideUp(length.constant(), params.run)));
  }
  params.threads_across_rows = block / params.threads_per_row;
}

}  // namespace

const char* refuseScans(const KernelGraph& graph) {
  const KernelNodes scans = graph.scans();
  const auto isOpposed = [&](const KernelNode* scan) {
    return scan->as<node::Scan>()->is_reversed != scans[0]->as<node::Scan>()->is_reversed;
  };
  if (std::any_of(scans.begin(), scans.end(), isOpposed)) {
    return "it scans in the other direction";
  }
  return carryBytes(graph) > kMostCarryBytes ? "the kernel has as many scans as shared memory has room for" : nullptr;
}

ScanParams chooseScan(KernelGraph& graph, const DeviceProperties& device) {
  const Access main = dominantAccess(accessesOf(graph));
  ScanParams params;
  params.kept = orderAxes(graph.kept(), main);
  params.scanned = orderAxes(graph.reduced(), main);
  params.is_inner = (graph.kept() & axisBit(main.innermost())) == 0;
  const int64_t points =
      std::min(mostPointsPerThread(graph, /*is_small=*/false), combinesSlowly(graph) ? kLongestRun : kMostPoints);
  params.is_inner ? sizeInner(graph, points, device, params) : sizeOuter(graph, points, device, params);
  return params;
}

KernelFusion applyScan(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                       const ScanParams& params) {
  using P = ParallelType;
  KernelFusion kernel(graph, context, {params.kept, params.scanned});
  // [row blocks, threads across | threads, steps | tiles, run], and last a vector of outer rows
  const std::vector<P> types =
      params.is_inner ? std::vector{P::BIDx, P::TIDy, P::TIDx, P::Serial, P::Unroll, P::Vectorize}
                      : std::vector{P::BIDx, P::TIDx, P::TIDy, P::Serial, P::Unroll, P::Unroll, P::Vectorize};
  const int64_t tile = params.threads_per_row * params.run;
  for (const KernelFusion::Member& member : kernel.members()) {
    TensorView* tensor = member.tensor;
    tensor->split(1, params.tiles * tile)->split(2, tile)->split(3, params.run)->reorder({{3, 1}});
    if (params.is_inner) {
      tensor->split(0, params.threads_across_rows);
    } else {
      tensor->split(0, params.threads_across_rows * params.vector_width)->split(1, params.vector_width);
      tensor->reorder({{2, -1}});
    }
    int axis = 0;
    for (const P type : types) {
      tensor->axis(axis++)->parallelize(type);
    }
  }
  // The positions, among those loops, of the start of a row and of the start of one step along it.
  constexpr int kRow = 2;
  constexpr int kStep = 4;
  kernel.inlineMembers(
      [&](const KernelFusion::Member& member) { return (member.axes & graph.reduced()) == 0 ? kRow : kStep; });
  kernel.scheduler = params.is_inner ? "inner_scan" : "outer_scan";
  kernel.vector_width = params.vector_width;
  return kernel;
}

}  // namespace tsfuser::schedule
