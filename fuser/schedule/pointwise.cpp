#include "fuser/schedule/pointwise.h"

#include <algorithm>

#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {
namespace {

constexpr int64_t kThreads = 128;
// A kernel with fewer points than this for each multiprocessor is over before it could reach the speed of memory.
constexpr int64_t kSmallPointsPerMultiprocessor = 4096;
// The most instructions that a thread of a small kernel should run one after another, and of any kernel.
constexpr int64_t kMostInstructionsIfSmall = 256;
constexpr int64_t kMostInstructions = 4096;
constexpr int64_t kLeastColumnVectors = 16;

// What a tile of several rows saves for each point, as a share of the whole: loads count by their bytes, and arithmetic
// by the bytes that memory delivers in the same time.
double reusedShare(const KernelGraph& graph, const std::vector<Access>& accesses, AxisSet rows) {
  constexpr double kBytesPerInstruction = 0.125;
  double reused = kBytesPerInstruction * static_cast<double>(instructionCount(graph, 0, rows));
  double total = kBytesPerInstruction * static_cast<double>(instructionCount(graph));
  for (const Access& access : accesses) {
    const auto bytes = static_cast<double>((access.value->axes & ~rows) == 0 ? 0 : access.element_bytes);
    total += bytes;
    reused += (access.value->axes & rows) == 0 ? bytes : 0;
  }
  return reused / total;
}

// How many leading axes should be rows.
size_t chooseRowAxes(const KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& order,
                     int64_t vector_width) {
  constexpr double kLeastShare = 0.1;
  size_t best = 0;
  double best_share = kLeastShare;
  for (size_t count = 1; count < order.size(); ++count) {
    const AxisSet rows = setOf({order.begin(), order.begin() + static_cast<std::ptrdiff_t>(count)});
    const Index columns = graph.count(graph.all() & ~rows);
    const double share = reusedShare(graph, accesses, rows);
    if (share >= best_share && graph.count(rows).hint() >= 8 && columns % vector_width == 0 &&
        holds(columns >= kLeastColumnVectors * vector_width)) {
      best = count;
      best_share = share;
    }
  }
  return best;
}

// The most threads along the columns that leave few of the last tile's idle.
int64_t chooseColumnThreads(const Index& vectors, int64_t threads) {
  if (!vectors.isConstant()) {
    return std::min(threads, kWarpSize);
  }
  while (threads > kLeastColumnVectors &&
         divideUp(vectors.constant(), threads) * threads * 10 > vectors.constant() * 11) {
    threads /= 2;
  }
  return threads;
}

}  // namespace

PointwiseParams choosePointwise(KernelGraph& graph, const DeviceProperties& device) {
  const std::vector<Access> accesses = accessesOf(graph);
  const AxisOrder order = orderAxes(graph.all(), dominantAccess(accesses));
  const bool is_small = holds(graph.count(graph.all()) < device.multiprocessors * kSmallPointsPerMultiprocessor);
  const int64_t instructions = std::max<int64_t>(instructionCount(graph), 1);
  const int64_t most_points = powerOfTwoBelow((is_small ? kMostInstructionsIfSmall : kMostInstructions) / instructions);

  PointwiseParams params;
  params.columns = order;
  params.vector_width = chooseVectorWidth(graph, accesses, order, std::min(most_points, kMaxVectorBytes));
  params.threads_x = order.empty() ? 1 : std::min(knob("PW_THREADS", kThreads), device.max_threads_per_block);
  if (is_small) {
    return params;
  }

  const int64_t most_unroll = std::max<int64_t>(most_points / params.vector_width, 1);
  const int64_t loaded = params.vector_width * loadedBytesPerPoint(accesses, order.empty() ? 0 : axisBit(order.back()));
  const size_t row_axes = knob("PW_2D", 1) != 0 ? chooseRowAxes(graph, accesses, order, params.vector_width) : 0;
  if (row_axes == 0) {
    const int64_t bytes = std::max(loaded, params.vector_width * dominantAccess(accesses).element_bytes);
    params.unroll =
        std::min(knob("PW_UNROLL", std::min<int64_t>(divideUp(knob("PW_BYTES", 32), bytes), 8)), most_unroll);
    return params;
  }
  params.rows.assign(order.begin(), order.begin() + static_cast<std::ptrdiff_t>(row_axes));
  params.columns.assign(order.begin() + static_cast<std::ptrdiff_t>(row_axes), order.end());
  const int64_t streamed = params.vector_width * loadedBytesPerPoint(accesses, graph.all());
  params.unroll = std::min(
      knob("PW_ROWS", std::clamp<int64_t>(powerOfTwoBelow(64 / std::max<int64_t>(streamed, 1)), 2, 8)), most_unroll);
  const int64_t threads = params.threads_x;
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
  kernel.inlineMembers([](const KernelFusion::Member&) { return -3; });
  kernel.scheduler = "pointwise";
  kernel.vector_width = params.vector_width;
  return kernel;
}

}  // namespace tsfuser::schedule
