// The rules that size a kernel with reductions.

#include <algorithm>

#include "fuser/schedule/reduction.h"
#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {
namespace {

// Elements of a row that a thread holds across a reduction: for preference, and at most.
constexpr int64_t kHeldElements = 32;
constexpr int64_t kMostHeldElements = 64;
constexpr int64_t kBytesInFlight = 64;  // for each thread
constexpr int64_t kMostUnroll = 16;
constexpr int64_t kLineBytes = 128;
constexpr int64_t kLargestBlock = 512;
constexpr int64_t kBlock = 256;
constexpr int64_t kLeastClassOfRow = 32;
// Rereading is quick for a kernel with no more points than this, however few blocks it has.
constexpr int64_t kFewPoints = int64_t{1} << 17;
// What a thread needs beside the elements that it holds.
constexpr int64_t kWorkingRegisters = 24;
constexpr int64_t kMostRegisters = 72;

// What the rules need to know about a graph.
struct Problem {
  Problem(const KernelGraph& kernel, const DeviceProperties& properties)
      : graph(kernel),
        device(properties),
        accesses(accessesOf(graph)),
        rows(graph.count(graph.kept())),
        length(graph.count(graph.reduced())),
        has_columns(graph.parts != 0),
        most_unrolled(2 * mostPointsPerThread(graph, false)) {
    const Access& main = dominantAccess(accesses);
    kept = orderAxes(graph.kept(), main);
    reduced = orderAxes(graph.reduced(), main);
    is_inner = main.innermost() == graph.axes().size() || (graph.reduced() & axisBit(main.innermost())) != 0;
    element_bytes = main.element_bytes;
    loaded_bytes = std::max(loadedBytesPerPoint(accesses, graph.all()), element_bytes);
    stores_rows = std::any_of(accesses.begin(), accesses.end(), [&](const Access& access) {
      return !access.isLoad() && (access.value->axes & graph.reduced()) != 0;
    });
    for (const Value* value : graph.live()) {
      revisits = revisits || value->stage > ((value->axes & graph.reduced()) != 0 ? 0 : 1);
      column_bytes += value->kind == Value::Kind::ColumnStore ? sizeOf(value->dtype) : 0;
    }
  }

  int64_t blockLimit(int64_t threads) const { return std::min(threads, device.max_threads_per_block); }
  int64_t machineThreads() const { return device.multiprocessors * device.max_threads_per_multiprocessor; }
  int64_t clusterLimit() const { return has_columns ? 1 : powerOfTwoBelow(device.max_cluster_size); }

  int64_t elementLimit(int64_t elements) const { return std::min(elements, most_unrolled); }

  // The longest row that fits in the registers of a cluster.
  int64_t longestHeld() const {
    const int64_t across = is_inner ? 1 : kLineBytes / element_bytes;
    const int64_t elements = has_columns || element_bytes > 4 ? kHeldElements : kMostHeldElements;
    return blockLimit(kLargestBlock) * elementLimit(elements) * clusterLimit() / across;
  }

  const KernelGraph& graph;
  const DeviceProperties& device;
  std::vector<Access> accesses;
  Index rows;
  Index length;
  bool has_columns;
  int64_t most_unrolled;  // elements in a thread, beyond which the CUDA compiler would take too long
  AxisOrder kept;
  AxisOrder reduced;
  bool is_inner = true;
  bool revisits = false;  // whether a reduced value is used along the row
  bool stores_rows = false;
  int64_t element_bytes = 0;
  int64_t loaded_bytes = 0;  // for each point
  int64_t column_bytes = 0;  // of running sums, for each element of a row
};

// Roughly the registers of a thread that holds `elements` of a row.
int64_t registersFor(const Problem& problem, Persistence persistence, int64_t elements) {
  return kWorkingRegisters + elements * (heldBytes(problem.graph, persistence) + problem.column_bytes) / 4;
}

void coverRowInOneStep(const Problem& problem, int64_t length, ReductionParams& params) {
  const int64_t width = problem.is_inner ? params.vector_width : 1;
  const int64_t span = params.threads_per_row * params.blocks_per_row.constant() * width;
  params.unroll = divideUp(length, span);
  params.is_one_step = true;
  specialize(ceilDiv(problem.length, params.unroll * span));

  // Holding the loads and computing again pays where they are narrower than what is made of them, and the row is long.
  const int64_t elements = params.unroll * params.vector_width;
  const int64_t registers = registersFor(problem, Persistence::Values, elements);
  if (registers > kMostRegisters && registersFor(problem, Persistence::Loads, elements) < registers) {
    params.persistence = Persistence::Loads;
  }
  // Left to itself, the CUDA compiler spends registers until few blocks fit, and then none loads while another stores.
  const int64_t threads = params.threads_per_row * params.threads_across_rows;
  const int64_t needed = registersFor(problem, params.persistence, elements);
  if (problem.has_columns || (problem.revisits && (elements > kHeldElements || threads >= kLargestBlock))) {
    const int64_t fitting = problem.device.registers_per_multiprocessor / (threads * needed);
    const int64_t most = problem.device.max_threads_per_multiprocessor / 2 / threads;
    params.least_blocks =
        std::max<int64_t>(std::min(problem.has_columns ? powerOfTwoBelow(fitting) : fitting, most), 1);
  }
}

// Rows that are not held are walked in steps, by about `threads` threads in all.
void walkRowInSteps(const Problem& problem, int64_t rows_per_block, int64_t most_points, int64_t threads,
                    ReductionParams& params) {
  const int64_t wanted = std::min(kBytesInFlight / problem.loaded_bytes, most_points) / params.vector_width;
  params.unroll = std::clamp<int64_t>(wanted, 1, problem.is_inner ? 2 * kMostUnroll : kMostUnroll);
  params.persistence = Persistence::Nothing;
  params.has_subtotals = std::any_of(problem.accesses.begin(), problem.accesses.end(),
                                     [](const Access& access) { return !access.isLoad() && access.element_bytes > 2; });
  const int64_t step = params.threads_per_row * params.unroll * (problem.is_inner ? params.vector_width : 1);
  if (problem.revisits) {
    const int64_t blocks = divideUp(sizeClass(problem.length, 4 * step, 8 * step, 8), 4 * step);
    params.blocks_per_row = powerOfTwoBelow(std::min(blocks, problem.clusterLimit()));
    return;
  }
  const int64_t resident = threads / (params.threads_per_row * params.threads_across_rows);
  const Index blocks =
      minOf(Index(resident) / ceilDiv(problem.rows, rows_per_block), ceilDiv(problem.length, 2 * step));
  if (holds(blocks > 1)) {
    problem.graph.context().notePositive(blocks);
    params.blocks_per_row = blocks;
  }
}

// Where no vector is aligned, a thread that only loads still takes `lanes` neighbours. Its first load then asks memory
// for whole lines, and the others find them in the cache.
bool widenUnaligned(const Problem& problem, bool is_small, int64_t lanes, ReductionParams& params) {
  if (params.vector_width > 1 || is_small || problem.stores_rows || problem.revisits || problem.loaded_bytes > 8) {
    return false;
  }
  params.vector_width = std::min(lanes, mostPointsPerThread(problem.graph, is_small));
  return true;
}

// With running sums for each column, a thread has room for one or two vectors.
int64_t threadsForColumns(const Problem& problem, int64_t length) {
  constexpr int64_t kMostElements = 16;
  const bool has_room = registersFor(problem, Persistence::Values, kMostElements) <= kMostRegisters + kMostElements / 2;
  const int64_t threads =
      powerOfTwoAbove(divideUp(length, problem.elementLimit(has_room ? kMostElements : kMostElements / 2)));
  return problem.blockLimit(std::clamp<int64_t>(threads, 8, kLargestBlock));
}

// A row that is too long for a block at the usual number of elements in each thread.
void spreadOverCluster(const Problem& problem, int64_t length, ReductionParams& params) {
  // Several small blocks on a multiprocessor keep memory busy while one of them waits for its peers.
  constexpr int64_t kMostInTwoBlocks = 104;  // elements in each thread, so that the registers hold two blocks
  const bool is_narrow = problem.element_bytes <= 2;
  const int64_t threads =
      powerOfTwoAbove(divideUp(length, problem.elementLimit(is_narrow ? kMostHeldElements : kHeldElements)));
  const int64_t block = problem.blockLimit(kBlock);
  const int64_t largest = problem.blockLimit(kLargestBlock);
  const int64_t blocks =
      is_narrow && threads <= largest ? 1 : std::clamp<int64_t>(threads / block, 1, problem.clusterLimit());
  const bool fits_twice =
      blocks > 1 && problem.element_bytes <= 4 && length <= blocks * block * problem.elementLimit(kMostInTwoBlocks);
  params.blocks_per_row = blocks;
  params.threads_per_row = std::min(threads / blocks, fits_twice ? block : largest);
}

int64_t classOfRow(const Index& length, int64_t longest) {
  constexpr int64_t kVeryShort = 8;
  return holds(length <= kVeryShort) ? sizeClass(length, kVeryShort / 2, kVeryShort)
                                     : sizeClass(length, kLeastClassOfRow, longest);
}

void sizeInner(const Problem& problem, bool is_small, ReductionParams& params) {
  const int64_t most_points = mostPointsPerThread(problem.graph, is_small);
  const bool is_held = problem.revisits || problem.has_columns;
  const int64_t longest =
      is_held ? problem.longestHeld() : problem.blockLimit(kBlock) * problem.elementLimit(kHeldElements);
  const int64_t length = classOfRow(problem.length, longest);
  if (length > longest) {
    const bool is_ragged = widenUnaligned(problem, is_small, 4, params);
    params.threads_per_row = problem.blockLimit(problem.revisits ? 2 * kLargestBlock
                                                : is_ragged      ? kLargestBlock
                                                                 : kBlock);
    walkRowInSteps(problem, 1, most_points, problem.machineThreads(), params);
    return;
  }

  const int64_t width = params.vector_width;
  const int64_t vectors = divideUp(length, width);
  const int64_t per_thread =
      std::max<int64_t>(std::min({kBytesInFlight / problem.element_bytes, most_points, kHeldElements}) / width, 1);
  // The threads of a short row still take half a line at each step, if that leaves each of them something to do.
  const int64_t half_line =
      std::clamp<int64_t>(kLineBytes / 2 / (problem.element_bytes * width), 1, width == 1 ? kWarpSize : 8);
  const int64_t least = std::min(powerOfTwoAbove(divideUp(vectors, width == 1 && !is_small ? 6 : 1)), half_line);
  params.threads_per_row = std::max(powerOfTwoAbove(divideUp(vectors, per_thread)), least);
  const int64_t largest = problem.blockLimit(kLargestBlock);
  const int64_t usual = problem.elementLimit(std::min(kHeldElements, kBytesInFlight / problem.element_bytes));
  if (problem.has_columns) {
    params.threads_per_row = threadsForColumns(problem, length);
  } else if (length > largest * usual || (!is_small && params.threads_per_row > largest)) {
    spreadOverCluster(problem, length, params);
  } else if (is_small && params.threads_per_row >= kWarpSize) {
    params.threads_per_row = problem.blockLimit(std::min(powerOfTwoAbove(vectors), kLargestBlock));
  }
  if (problem.kept.empty()) {
    params.threads_per_row = std::max(params.threads_per_row, kWarpSize);  // shuffles need a whole warp
  }
  const int64_t block = problem.blockLimit(problem.has_columns ? kBlock : kBlock / 2);
  params.threads_across_rows = std::max<int64_t>(block / params.threads_per_row, 1);
  coverRowInOneStep(problem, length, params);
  if (!is_small && !problem.has_columns && !problem.kept.empty()) {
    const int64_t bytes = std::max<int64_t>(length * problem.loaded_bytes / params.threads_per_row, 1);
    const int64_t most_steps = problem.revisits || width > 1 ? kMostUnroll / 2 : kMostUnroll;
    const int64_t most_rows = problem.elementLimit(most_steps) / params.unroll;
    params.rows_per_thread = std::clamp<int64_t>(std::min(kBytesInFlight / 2 / bytes, most_rows), 1, 8);
  }
}

void sizeOuter(const Problem& problem, bool is_small, ReductionParams& params) {
  constexpr int64_t kLongestInOneStep = 64;
  constexpr int64_t kFewAcross = 8;
  const int64_t most_points = mostPointsPerThread(problem.graph, is_small);
  const int64_t block = problem.blockLimit(kBlock);
  const int64_t width = params.vector_width;
  const int64_t most_across =
      powerOfTwoAbove(divideUp(sizeClass(problem.rows, kFewAcross / 2, 2 * kLargestBlock, 8), width));
  const int64_t longest = problem.revisits ? problem.longestHeld() : kLongestInOneStep;
  const int64_t length = sizeClass(problem.length, kLeastClassOfRow, longest);
  const int64_t line = std::min({most_across, kLineBytes / (problem.element_bytes * width), kWarpSize});
  if (length > longest) {
    if (most_across > kWarpSize) {
      widenUnaligned(problem, is_small, 2, params);
    }
    // The last block of each tile adds up the others' results. Beside loads alone that takes long, so such a kernel has
    // narrower tiles and fewer blocks.
    const bool only_loads = !is_small && !problem.stores_rows;
    const int64_t two_lines = std::min(2 * kLineBytes / (problem.element_bytes * width), kWarpSize);
    const int64_t widest = is_small ? kFewAcross : only_loads ? two_lines : kWarpSize;
    params.threads_across_rows = problem.revisits ? line : std::min({most_across, widest, block});
    // A tile as wide as the rows is one run of memory.
    if (!problem.revisits && !is_small && problem.rows.highest() < params.threads_across_rows * width) {
      params.threads_across_rows = divideUp(problem.rows.highest(), width);
    }
    params.threads_per_row = block / params.threads_across_rows;
    const int64_t threads = problem.machineThreads() / (only_loads ? 2 : 1);
    walkRowInSteps(problem, params.threads_across_rows * params.vector_width, most_points, threads, params);
    return;
  }
  const int64_t most_held = problem.elementLimit(kHeldElements);
  const int64_t held = is_small ? std::min(most_held, std::max(most_points, width)) : most_held;
  const int64_t across = is_small && length * width <= held * kWarpSize * 2 ? std::min(line, kFewAcross) : line;
  const int64_t along = std::max(powerOfTwoAbove(divideUp(length * width, held)), block / most_across);
  params.threads_per_row = std::min(along, problem.blockLimit(kLargestBlock) / across);
  const int64_t blocks = powerOfTwoAbove(divideUp(length * width, most_held * params.threads_per_row));
  params.blocks_per_row = problem.revisits ? std::min(blocks, problem.clusterLimit()) : 1;
  params.threads_across_rows = std::max(across, block / params.threads_per_row);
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
  const Index row_blocks = problem.is_inner ? problem.rows : ceilDiv(problem.rows * problem.element_bytes, kLineBytes);
  const Index fills_device = row_blocks * problem.clusterLimit() >= device.multiprocessors;
  if (holds(anyOf({fills_device, problem.rows * problem.length <= kFewPoints}))) {
    return std::nullopt;
  }
  return "the rows are too long to hold, and too few to fill the device";
}

int64_t chooseColumnParts(const KernelGraph& graph, AxisSet batch, const DeviceProperties& device) {
  Problem problem(graph, device);
  problem.has_columns = true;
  problem.column_bytes = 4;
  const int64_t threads =
      threadsForColumns(problem, sizeClass(problem.length, kLeastClassOfRow, problem.longestHeld()));
  const int64_t block = std::max(threads, problem.blockLimit(kBlock));
  const int64_t resident = std::max(problem.machineThreads() / 2 / block, device.multiprocessors);
  const int64_t most = std::max<int64_t>(resident / sizeClass(graph.count(batch), 2, resident, 4), 1);
  const int64_t rows = sizeClass(graph.count(graph.kept() & ~batch), 64, most * block / threads, 16);
  return std::min(most, divideUp(rows, block / threads));
}

ReductionParams chooseReduction(KernelGraph& graph, const DeviceProperties& device) {
  constexpr int64_t kMostWidth = 8;
  ReductionParams params;
  const Problem first(graph, device);
  // A length that changes has a variant for each class already, and is not worth more for its alignment while it is
  // short, nor for the number of rows.
  const bool varies = first.is_inner && !first.length.isConstant();
  const bool is_small = !varies && isSmall(graph, device);
  if (!varies || !holds(first.length <= 4 * kLeastClassOfRow)) {
    const int64_t most =
        first.is_inner ? first.elementLimit(kMostWidth) : std::min(kMostWidth, mostPointsPerThread(graph, is_small));
    params.vector_width = chooseVectorWidth(graph, first.accesses, first.is_inner ? first.reduced : first.kept, most);
  }
  const Problem problem(graph, device);
  params.kept = problem.kept;
  params.reduced = problem.reduced;
  params.is_inner = problem.is_inner;
  problem.is_inner ? sizeInner(problem, is_small, params) : sizeOuter(problem, is_small, params);
  return params;
}

}  // namespace tsfuser::schedule
