#include "fuser/schedule/pointwise.h"

#include <algorithm>
#include <numeric>

#include "fuser/cost/cost_model.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using namespace pointwise;  // NOLINT(google-build-using-namespace): its tuning numbers

// What a tile of several rows saves for each point, as a share of the whole: loads count by their bytes, and arithmetic
// by the bytes that memory delivers in the same time.
double reusedShare(const KernelGraph& graph, const std::vector<Access>& accesses, AxisSet rows) {
  double reused = cost::kInstruction * static_cast<double>(instructionCount(graph, 0, rows));
  double total = cost::kInstruction * static_cast<double>(instructionCount(graph));
  for (const Access& access : accesses) {
    const auto bytes = static_cast<double>((access.node->axes & ~rows) == 0 ? 0 : access.element_bytes);
    total += bytes;
    reused += (access.node->axes & rows) == 0 ? bytes : 0;
  }
  return reused / total;
}

// The axes that should be rows: some leading ones, a single one, or none.
AxisSet chooseRowAxes(const KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& order,
                      int64_t vector_width) {
  AxisSet best = 0;
  double best_share = kLeastTileSaving;
  AxisSet leading = 0;
  for (size_t k = 0; k + 1 < order.size(); ++k) {
    leading |= axisBit(order[k]);
    for (const AxisSet rows : {axisBit(order[k]), leading}) {
      const Index columns = graph.count(graph.all() & ~rows);
      const double share = reusedShare(graph, accesses, rows);
      // Below a row in the middle, a warp must still cover whole sectors.
      const bool is_coalesced = rows == leading || graph.count(graph.all() & ~leading).hint() >= kLeastColumnVectors;
      // Tiles that cut through sectors are slow to store, unless they are wide.
      const bool is_ragged =
          vector_width == 1 && columns.hint() % kLeastColumnVectors != 0 && columns.hint() < kWideColumns;
      // Leading axes leave the longest runs of memory, so they win a tie.
      const bool is_better = rows == leading ? share >= best_share : share > best_share;
      if (is_better && (!is_ragged || share >= kLeastRaggedTileSaving) && is_coalesced &&
          graph.count(rows).hint() >= kLeastTileRows && columns % vector_width == 0 &&
          holds(columns >= kLeastColumnVectors * vector_width)) {
        best = rows;
        best_share = share;
      }
    }
  }
  return best;
}

// The bytes from one point to the next, in the access that has the longest short row at each point. 0 if none has.
int64_t shortRowBytes(const std::vector<Access>& accesses, AxisSet all, size_t innermost) {
  int64_t bytes = 0;
  for (const Access& access : accesses) {
    const int64_t step = access.strides[innermost];
    const bool has_rows =
        step > 1 && step <= kLongestShortRow && access.node->axes == all && access.node->lookups.empty();
    bytes = std::max(bytes, has_rows ? step * access.element_bytes : 0);
  }
  return bytes;
}

// The most threads along the columns that leave few of the last tile's idle.
int64_t chooseColumnThreads(const Index& vectors, int64_t threads) {
  if (!vectors.isConstant()) {
    return holds(vectors >= kMostUnroll * threads) ? threads : std::min(threads, kWarpSize);
  }
  const int64_t count = vectors.constant();
  const auto most_idle = static_cast<int64_t>(kMostIdleShare * static_cast<double>(count));
  while (threads > kLeastColumnVectors && divideUp(count, threads) * threads - count > most_idle) {
    threads /= 2;
  }
  return threads;
}

}  // namespace

PointwiseParams choosePointwise(KernelGraph& graph, const DeviceProperties& device) {
  const std::vector<Access> accesses = accessesOf(graph);
  const Access& main = dominantAccess(accesses);
  const AxisOrder order = orderAxes(graph.all(), main);
  const int64_t row_bytes = order.empty() ? 0 : shortRowBytes(accesses, graph.all(), order.back());
  const bool is_small = isSmall(graph, device, std::max<int64_t>(row_bytes / main.element_bytes, 1));
  const int64_t most_points = mostPointsPerThread(graph, is_small);
  const int64_t threads = order.empty() ? 1 : std::min(kThreads, device.max_threads_per_block);

  PointwiseParams params;
  params.columns = order;
  params.vector_width = chooseVectorWidth(graph, accesses, order, std::min(most_points, kMaxVectorBytes));
  params.threads_x = threads;
  params.is_interleaved = row_bytes != 0;
  if (is_small || graph.is_tiled) {
    return params;
  }

  const AxisSet rows = chooseRowAxes(graph, accesses, order, params.vector_width);
  if (rows == 0 && row_bytes != 0) {
    // A thread takes enough rows to fill whole words.
    params.vector_width =
        std::max(params.vector_width, std::min(kWordBytes / std::gcd(row_bytes, kWordBytes), most_points));
    params.stages_short_rows = true;
  }
  const int64_t most_unroll = std::clamp<int64_t>(most_points / params.vector_width, 1, kMostUnroll);
  if (rows == 0) {
    const int64_t bytes = std::max(loadedBytesPerPoint(accesses, axisBit(order.back())), main.element_bytes);
    const bool has_enough = row_bytes * params.vector_width >= kSufficientRowBytes;
    params.unroll = has_enough ? 1 : std::min(divideUp(kBytesInFlight, bytes * params.vector_width), most_unroll);
    return params;
  }
  params.rows = orderAxes(rows, main);
  params.columns = orderAxes(graph.all() & ~rows, main);
  const int64_t streamed = std::max<int64_t>(params.vector_width * loadedBytesPerPoint(accesses, graph.all()), 1);
  params.unroll = std::min(
      {std::max<int64_t>(powerOfTwoBelow(2 * kBytesInFlight / streamed), 2), most_unroll, graph.count(rows).highest()});
  params.threads_x = chooseColumnThreads(countOf(graph, params.columns) / params.vector_width, threads);
  params.threads_y = threads / params.threads_x;
  return params;
}

KernelFusion applyPointwise(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const PointwiseParams& params) {
  using Groups = std::vector<AxisOrder>;
  const bool is_tiled = !params.rows.empty();
  KernelFusion kernel(graph, context, is_tiled ? Groups{params.rows, params.columns} : Groups{params.columns});
  const int64_t span = params.threads_x * params.vector_width;
  for (const KernelFusion::Member& member : kernel.members()) {
    TensorView* tensor = member.tensor;
    if (is_tiled) {
      // [row tiles, unroll, threads_y, column tiles, threads_x, vector]
      tensor->split(1, span)->split(2, params.vector_width);
      tensor->split(0, params.unroll * params.threads_y)->split(1, params.threads_y);
      tensor->merge(0, 3)->reorder({{1, 3}});
      tensor->axis(1)->parallelize(ParallelType::TIDy);
    } else {
      // [tiles, unroll, threads_x, vector]
      tensor->split(0, params.unroll * span)->split(1, span)->split(2, params.vector_width)->reorder({{1, 2}});
    }
    tensor->axis(0)->parallelize(ParallelType::BIDx);
    tensor->axis(-3)->parallelize(ParallelType::TIDx);
    tensor->axis(-2)->parallelize(ParallelType::Unroll);
    tensor->axis(-1)->parallelize(ParallelType::Vectorize);
  }
  kernel.inlineMembers([&](const KernelFusion::Member& member) {
    // With no steps to share, all the loads stand together, and so do all the stores.
    if (!is_tiled && params.unroll == 1) {
      return 0;
    }
    return params.is_interleaved && member.axes == graph.all() ? -2 : -3;
  });
  kernel.scheduler = "pointwise";
  kernel.vector_width = params.vector_width;
  kernel.lowering.stages_short_rows = params.stages_short_rows;
  return kernel;
}

}  // namespace tsfuser::schedule
