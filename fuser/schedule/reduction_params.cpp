// The rules that size a kernel with reductions.

#include <algorithm>

#include "fuser/schedule/reduction.h"
#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {
namespace {

// Elements of a row that a thread holds across a reduction: for preference, and at most.
constexpr int64_t kHeldElements = 32;
constexpr int64_t kMostHeldElements = 64;
constexpr int64_t kLeastClassOfRow = 32;
// Rereading is quick for a kernel with no more points than this, however few blocks it has.
constexpr int64_t kFewPoints = int64_t{1} << 17;

// What the rules need to know about a graph.
struct Problem {
  Problem(const KernelGraph& graph, const DeviceProperties& properties)
      : device(properties),
        context(graph.context()),
        accesses(accessesOf(graph)),
        rows(graph.count(graph.kept())),
        length(graph.count(graph.reduced())),
        has_columns(graph.parts != 0) {
    const Access& main = dominantAccess(accesses);
    kept = orderAxes(graph.kept(), main);
    reduced = orderAxes(graph.reduced(), main);
    is_inner = main.innermost() == graph.axes().size() || (graph.reduced() & axisBit(main.innermost())) != 0;
    element_bytes = main.element_bytes;
    for (const Value* value : graph.live()) {
      revisits = revisits || value->stage > ((value->axes & graph.reduced()) != 0 ? 0 : 1);
    }
    loaded_bytes = std::max(loadedBytesPerPoint(accesses, graph.all()), element_bytes);
  }

  int64_t blockLimit(int64_t threads) const { return std::min(threads, device.max_threads_per_block); }
  int64_t machineThreads() const { return device.multiprocessors * device.max_threads_per_multiprocessor; }
  int64_t clusterLimit() const { return has_columns ? 1 : powerOfTwoBelow(device.max_cluster_size); }

  // The longest row that fits in the registers of a cluster.
  int64_t longestHeld() const {
    const int64_t across = is_inner ? 1 : 128 / element_bytes;
    return blockLimit(512) * (has_columns ? kHeldElements : kMostHeldElements) * clusterLimit() / across;
  }

  const DeviceProperties& device;
  IndexContext& context;
  std::vector<Access> accesses;
  Index rows;
  Index length;
  bool has_columns;
  AxisOrder kept;
  AxisOrder reduced;
  bool is_inner = true;
  bool revisits = false;  // whether a reduced value is used along the row
  int64_t element_bytes = 0;
  int64_t loaded_bytes = 0;
};

// Holding the loads pays where they are narrower than what is computed from them, and the row is long.
Persistence choosePersistence(const Problem& problem, int64_t elements) {
  const int64_t mode = knob("RD_PERSIST", -1);
  if (mode >= 0) {
    return static_cast<Persistence>(mode);
  }
  return problem.loaded_bytes < 4 && elements > kHeldElements ? Persistence::Loads : Persistence::Values;
}

void coverRowInOneStep(const Problem& problem, int64_t length, ReductionParams& params) {
  const int64_t vectors = divideUp(length, problem.is_inner ? params.vector_width : 1);
  params.unroll = divideUp(vectors, params.threads_per_row * params.blocks_per_row.constant());
  params.is_one_step = true;
  const int64_t step = params.unroll * params.threads_per_row * (problem.is_inner ? params.vector_width : 1);
  specialize(ceilDiv(problem.length, params.blocks_per_row * step));
  params.persistence = choosePersistence(problem, params.unroll * params.vector_width);
}

// Rows that are not held are walked in steps, by as many blocks as it takes to fill the device.
void walkRowInSteps(const Problem& problem, int64_t rows_per_block, ReductionParams& params) {
  const int64_t threads = params.threads_per_row * params.threads_across_rows;
  params.unroll = knob("RD_UNROLL", std::clamp<int64_t>(64 / (problem.loaded_bytes * params.vector_width), 1, 8));
  params.persistence = Persistence::Nothing;
  const Index row_blocks = ceilDiv(problem.rows, rows_per_block);
  const int64_t step = params.threads_per_row * params.unroll * (problem.is_inner ? params.vector_width : 1);
  const int64_t wanted = problem.machineThreads() / threads * knob("RD_WAVES", 4) / 4;
  if (problem.revisits) {
    const int64_t blocks =
        std::min(problem.clusterLimit(), divideUp(sizeClass(problem.length, 4 * step, 8 * step, 8), 4 * step));
    params.blocks_per_row = powerOfTwoBelow(blocks);
    return;
  }
  const Index blocks = minOf(Index(wanted) / row_blocks, ceilDiv(problem.length, 2 * step));
  if (holds(blocks > 1)) {
    problem.context.notePositive(blocks);
    params.blocks_per_row = blocks;
  }
}

int64_t threadsForColumns(const Problem& problem, int64_t length) {
  return problem.blockLimit(std::clamp<int64_t>(powerOfTwoAbove(divideUp(length, knob("IO_ELEMENTS", 16))), 8, 512));
}

void sizeInner(const Problem& problem, ReductionParams& params) {
  const int64_t longest =
      problem.revisits || problem.has_columns ? problem.longestHeld() : problem.blockLimit(256) * kHeldElements;
  const int64_t length = sizeClass(problem.length, kLeastClassOfRow, longest);
  if (length > longest) {
    params.threads_per_row = problem.blockLimit(knob("RD_THREADS", problem.revisits ? 1024 : 256));
    walkRowInSteps(problem, 1, params);
    return;
  }

  const int64_t vectors = divideUp(length, params.vector_width);
  const int64_t per_thread =
      knob("RD_VECTORS", std::clamp<int64_t>(64 / (problem.element_bytes * params.vector_width), 1, 16));
  int64_t threads = powerOfTwoAbove(divideUp(vectors, per_thread));
  if (threads <= kWarpSize) {
    // Short rows take a whole sector or more at each step.
    threads = std::max(threads, std::min(powerOfTwoAbove(vectors), knob("RD_LEAST", 8)));
  }
  int64_t blocks = 1;
  if (problem.has_columns) {
    threads = threadsForColumns(problem, length);
  } else if (threads > problem.blockLimit(512)) {
    const int64_t all = powerOfTwoAbove(
        divideUp(length, knob("RD_HELD", problem.element_bytes > 2 ? kHeldElements : kMostHeldElements)));
    blocks = std::min(divideUp(all, problem.blockLimit(knob("RD_CLUSTER_THREADS", 256))), problem.clusterLimit());
    threads = problem.blockLimit(std::min<int64_t>(all / blocks, 512));
  } else if (threads >= kWarpSize && holds(problem.rows * threads < problem.machineThreads() / 16)) {
    // With few rows, the time is that of one row.
    threads = problem.blockLimit(std::min<int64_t>(powerOfTwoAbove(vectors), 512));
  }
  params.threads_per_row = threads;
  params.threads_across_rows =
      std::max<int64_t>(problem.blockLimit(knob("RD_BLOCK", problem.has_columns ? 256 : 128)) / threads, 1);
  params.blocks_per_row = blocks;
  coverRowInOneStep(problem, length, params);
}

void sizeOuter(const Problem& problem, ReductionParams& params) {
  const int64_t block = problem.blockLimit(knob("RO_BLOCK", 256));
  const int64_t width = params.vector_width;
  const int64_t most_across = powerOfTwoAbove(divideUp(sizeClass(problem.rows, 8, 512, 8), width));
  const int64_t longest = problem.revisits ? problem.longestHeld() : 64;
  const int64_t length = sizeClass(problem.length, kLeastClassOfRow, longest);
  if (length > longest) {
    params.threads_across_rows = std::min({most_across, knob("RO_ACROSS", problem.revisits ? 8 : kWarpSize), block});
    params.threads_per_row = block / params.threads_across_rows;
    walkRowInSteps(problem, params.threads_across_rows * width, params);
    return;
  }
  const int64_t least_across = std::min({most_across, 128 / (problem.element_bytes * width), kWarpSize});
  const int64_t most_along = problem.blockLimit(512) / least_across;
  const int64_t along =
      std::max(powerOfTwoAbove(divideUp(length * width, knob("RO_HELD", kHeldElements))), block / most_across);
  params.threads_per_row = std::min(along, most_along);
  params.blocks_per_row = problem.revisits ? std::min(along / params.threads_per_row, problem.clusterLimit()) : 1;
  params.threads_across_rows = std::max(least_across, block / params.threads_per_row);
  coverRowInOneStep(problem, length, params);
}

}  // namespace

std::optional<std::string> refuseReduction(const KernelGraph& graph, const DeviceProperties& device) {
  const Problem problem(graph, device);
  if (problem.has_columns && (!problem.is_inner || !holds(problem.length <= problem.longestHeld()))) {
    return "sums over rows need each row in the registers of one block";
  }
  if (!problem.revisits || holds(problem.length <= problem.longestHeld())) {
    return std::nullopt;
  }
  const Index row_blocks = problem.is_inner ? problem.rows : ceilDiv(problem.rows * problem.element_bytes, 128);
  if (holds(anyOf({row_blocks * problem.clusterLimit() >= device.multiprocessors,
                   problem.rows * problem.length <= kFewPoints}))) {
    return std::nullopt;
  }
  return "the rows are too long to hold, and too few to fill the device";
}

int64_t chooseColumnParts(const KernelGraph& graph, AxisSet batch, const DeviceProperties& device) {
  Problem problem(graph, device);
  problem.has_columns = true;
  const int64_t threads =
      threadsForColumns(problem, sizeClass(problem.length, kLeastClassOfRow, problem.longestHeld()));
  const int64_t block = std::max(threads, problem.blockLimit(knob("RD_BLOCK", 256)));
  const int64_t resident = device.multiprocessors *
                           std::max<int64_t>(knob("IO_RESIDENT", device.max_threads_per_multiprocessor / 2) / block, 1);
  const int64_t most = std::max<int64_t>(resident / sizeClass(graph.count(batch), 2, resident, 4), 1);
  const int64_t rows = sizeClass(graph.count(graph.kept() & ~batch), 64, most * block / threads, 16);
  return std::min(most, divideUp(rows, block / threads));
}

ReductionParams chooseReduction(KernelGraph& graph, const DeviceProperties& device) {
  ReductionParams params;
  {
    const Problem problem(graph, device);
    const AxisOrder& along = problem.is_inner ? problem.reduced : problem.kept;
    // Short rows whose length changes are not worth a variant for each alignment.
    const bool is_short =
        problem.is_inner && !problem.length.isConstant() && holds(problem.length <= 2 * kLeastClassOfRow);
    params.vector_width = is_short ? 1 : chooseVectorWidth(graph, problem.accesses, along, 8);
  }
  const Problem problem(graph, device);
  params.kept = problem.kept;
  params.reduced = problem.reduced;
  params.is_inner = problem.is_inner;
  problem.is_inner ? sizeInner(problem, params) : sizeOuter(problem, params);
  const int64_t threads = params.threads_per_row * params.threads_across_rows;
  params.least_blocks =
      knob("RD_MINBLOCKS", problem.has_columns ? std::max<int64_t>(knob("IO_RESIDENT", 1024) / threads, 1) : 0);
  return params;
}

}  // namespace tsfuser::schedule
