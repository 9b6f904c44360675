// The rules that size a kernel with reductions. Their numbers are in tuning.h.

#include <algorithm>

#include "fuser/schedule/reduction.h"
#include "fuser/schedule/reduction_problem.h"
#include "fuser/schedule/row_alignment.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using namespace reduction;  // NOLINT(google-build-using-namespace): its tuning numbers

// Has each thread take its whole share of a row at once, so that it can hold those elements from pass to pass.
void coverRowInOneStep(const ReductionProblem& problem, int64_t length, ReductionParams& params) {
  const int64_t width = problem.is_inner ? params.vector_width : 1;
  const int64_t span = params.threads_per_row * params.blocks_per_row.constant() * width;
  params.unroll = divideUp(length, span);
  params.is_one_step = true;
  specialize(ceilDiv(problem.length, params.unroll * span));

  const int64_t elements = params.unroll * params.vector_width;
  if (problem.registersFor(Persistence::Values, elements) > kComfortableRegisters) {
    params.persistence = problem.leanestPersistence();
  }
  // Left to itself, the CUDA compiler spends registers until few blocks fit, and then none loads while another stores.
  const int64_t threads = params.threads_per_row * params.threads_across_rows;
  const int64_t needed = problem.registersFor(params.persistence, elements);
  if (problem.has_columns || (problem.revisits && (elements > kHeldElements || threads >= kLargestBlock))) {
    const int64_t fitting = problem.device.registers_per_multiprocessor / (threads * needed);
    const int64_t most = problem.device.max_threads_per_multiprocessor / 2 / threads;
    params.least_blocks =
        std::max<int64_t>(std::min(problem.has_columns ? powerOfTwoBelow(fitting) : fitting, most), 1);
  }
}

// Has the threads walk a row that is too long to hold, in steps. The kernel gets about `threads` threads in all.
void walkRowInSteps(const ReductionProblem& problem, int64_t rows_per_block, int64_t most_points, int64_t threads,
                    ReductionParams& params) {
  const int64_t wanted = std::min(kBytesInFlight / problem.loaded_bytes, most_points) / params.vector_width;
  params.unroll = std::clamp<int64_t>(wanted, 1, kMostUnrollInSteps);
  params.persistence = Persistence::Nothing;
  // A result of 16 bits has no use for the digits that subtotals keep.
  params.has_subtotals = std::any_of(problem.accesses.begin(), problem.accesses.end(), [](const Access& access) {
    return !access.isLoad() && access.element_bytes >= kWordBytes;
  });
  const int64_t step = params.threads_per_row * params.unroll * (problem.is_inner ? params.vector_width : 1);
  if (problem.revisits) {
    // Only the blocks of a cluster can share a total in the middle of a kernel. Each gets at least four steps.
    const int64_t least = 4 * step;
    const int64_t blocks = divideUp(sizeClass(problem.length, least, 2 * least, 8), least);
    params.blocks_per_row = powerOfTwoBelow(std::min(blocks, problem.clusterLimit()));
    return;
  }
  // As many blocks share a row as fill the device, while each has two steps to take.
  const int64_t resident =
      threads / (divideUp(params.threads_per_row * params.threads_across_rows, kWarpSize) * kWarpSize);
  const Index blocks =
      minOf(Index(resident) / ceilDiv(problem.rows, rows_per_block), ceilDiv(problem.length, 2 * step));
  if (holds(blocks > 1)) {
    problem.graph.context().notePositive(blocks);
    params.blocks_per_row = blocks;
    // The blocks then sweep memory together. The kernel before has left the ends of its tensors in the L2 cache, and
    // the one after will start at their beginnings.
    params.lowering.walks_backwards = true;
    // Blocks that start early may crowd onto the multiprocessors that are free first, and leave others idle.
    params.lowering.starts_early = params.least_blocks == 1;
  }
}

// Where no vector is aligned, a thread that only loads still takes `lanes` neighbours. Its first load then asks memory
// for whole lines, and the others find them in the cache. Returns whether that applies.
bool widenUnaligned(const ReductionProblem& problem, bool is_small, int64_t lanes, ReductionParams& params) {
  if (params.vector_width > 1 || is_small || problem.stores_rows || problem.revisits ||
      problem.loaded_bytes > 2 * kWordBytes) {
    return false;
  }
  params.vector_width = std::min(lanes, mostPointsPerThread(problem.graph, is_small));
  return true;
}

// Shares a row among the blocks of a cluster, as it is too long for one block at the usual elements in each thread.
void spreadOverCluster(const ReductionProblem& problem, int64_t length, ReductionParams& params) {
  const bool is_narrow = problem.element_bytes < kWordBytes;
  const int64_t threads =
      powerOfTwoAbove(divideUp(length, problem.elementLimit(is_narrow ? kMostHeldElements : kHeldElements)));
  const int64_t block = problem.blockLimit(kBlock);
  const int64_t largest = problem.blockLimit(kLargestBlock);
  const int64_t blocks =
      is_narrow && threads <= largest ? 1 : std::clamp<int64_t>(threads / block, 1, problem.clusterLimit());
  const bool fits_twice = blocks > 1 && problem.element_bytes <= kWordBytes &&
                          length <= blocks * block * problem.elementLimit(kMostElementsInTwoBlocks);
  params.blocks_per_row = blocks;
  params.threads_per_row = std::min(threads / blocks, fits_twice ? block : largest);
}

// The threads that share an inner row of `length`, if each is to have enough loads in flight.
int64_t threadsForInnerRow(const ReductionProblem& problem, int64_t length, int64_t width, bool is_small) {
  const int64_t vectors = divideUp(length, width);
  const int64_t elements =
      std::min({kBytesInFlight / problem.element_bytes, mostPointsPerThread(problem.graph, is_small),
                problem.elementLimit(kHeldElements)});
  // The threads of a short row still take half a line at each step, if that leaves each of them something to do.
  const int64_t half_line =
      std::clamp<int64_t>(kLineBytes / 2 / (problem.element_bytes * width), 1, width == 1 ? kWarpSize : kFewAcross);
  const int64_t busy = powerOfTwoAbove(divideUp(vectors, width == 1 && !is_small ? kUnalignedElementsPerThread : 1));
  return std::max(powerOfTwoAbove(divideUp(vectors, std::max<int64_t>(elements / width, 1))),
                  std::min(busy, half_line));
}

// A thread takes several short rows, until it has half the usual bytes in flight.
int64_t rowsPerThread(const ReductionProblem& problem, int64_t length, const ReductionParams& params) {
  const int64_t bytes = std::max<int64_t>(length * problem.loaded_bytes / params.threads_per_row, 1);
  const int64_t most_steps = problem.revisits || params.vector_width > 1 ? kMostUnroll / 2 : kMostUnroll;
  const int64_t most_rows = std::min(problem.elementLimit(most_steps) / params.unroll, problem.rowLimit());
  return std::clamp<int64_t>(std::min(kBytesInFlight / 2 / bytes, most_rows), 1, kMostRowsPerThread);
}

// Rows that lie along memory: neighbouring threads share a row.
void sizeInner(const ReductionProblem& problem, bool is_small, ReductionParams& params) {
  const bool is_held = problem.revisits || problem.has_columns;
  const int64_t longest =
      is_held ? problem.longestHeld() : problem.blockLimit(kBlock) * problem.elementLimit(kHeldElements);
  const int64_t length = problem.classOfRow(longest);
  if (length > longest) {
    const bool is_ragged = widenUnaligned(problem, is_small, kMaxVectorBytes / kWordBytes, params);
    params.threads_per_row = problem.blockLimit(problem.revisits ? 2 * kLargestBlock
                                                : is_ragged      ? kLargestBlock
                                                                 : kBlock);
    walkRowInSteps(problem, 1, mostPointsPerThread(problem.graph, is_small), problem.machineThreads(), params);
    return;
  }

  params.threads_per_row = threadsForInnerRow(problem, length, params.vector_width, is_small);
  // A total costs more across warps, and each thread pays for every total. With many, a warp rather takes several
  // steps.
  if (!is_held && params.threads_per_row > kWarpSize && problem.accumulator_bytes >= kManyTotalBytes &&
      problem.rows.hint() * kWarpSize >= problem.machineThreads() / 2) {
    params.threads_per_row = kWarpSize;
    params.threads_across_rows = problem.blockLimit(kBlock / 2) / kWarpSize;
    walkRowInSteps(problem, params.threads_across_rows, problem.most_elements, problem.machineThreads() / 2, params);
    return;
  }
  const int64_t largest = problem.blockLimit(kLargestBlock);
  const int64_t usual = problem.elementLimit(std::min(kHeldElements, kBytesInFlight / problem.element_bytes));
  if (problem.has_columns) {
    params.threads_per_row = problem.threadsForColumns(length);
  } else if (length > largest * usual || (!is_small && params.threads_per_row > largest)) {
    spreadOverCluster(problem, length, params);
  } else if (is_small && params.threads_per_row >= kWarpSize) {
    params.threads_per_row = std::min(powerOfTwoAbove(divideUp(length, params.vector_width)), largest);
  }
  if (problem.kept.empty()) {
    params.threads_per_row = std::max(params.threads_per_row, kWarpSize);  // shuffles need a whole warp
  }
  const int64_t block = problem.blockLimit(problem.has_columns ? kBlock : kBlock / 2);
  params.threads_across_rows = std::max<int64_t>(block / params.threads_per_row, 1);
  coverRowInOneStep(problem, length, params);
  if (!is_small && !problem.has_columns && !problem.kept.empty()) {
    params.rows_per_thread = rowsPerThread(problem, length, params);
  }
}

// The threads across the rows of an outer reduction that cover one cache line, if there are that many rows.
int64_t threadsInLine(const ReductionProblem& problem, int64_t width, int64_t most_across) {
  return std::min({most_across, kLineBytes / (problem.element_bytes * width), kWarpSize});
}

// Outer rows that are too long to hold. `most_across` threads would cover all the rows at one step.
void walkOuterRows(const ReductionProblem& problem, bool is_small, int64_t most_across, ReductionParams& params) {
  const int64_t block = problem.blockLimit(kBlock);
  const int64_t width = params.vector_width;
  if (most_across > kWarpSize) {
    widenUnaligned(problem, is_small, std::min<int64_t>(problem.rowLimit(), 2), params);
  }
  if (!is_small && !problem.revisits && problem.accumulator_bytes * width >= kManyLaneTotalBytes) {
    const int64_t largest = problem.blockLimit(kLargestBlock);
    params.threads_across_rows = threadsInLine(problem, width, most_across);
    params.threads_per_row = largest / params.threads_across_rows;
    params.least_blocks = 1;
    walkRowInSteps(problem, params.threads_across_rows * params.vector_width, mostPointsPerThread(problem.graph, false),
                   problem.device.multiprocessors * largest, params);
    return;
  }
  // The last block of each tile adds up the others' results. In a kernel that otherwise only loads, that is a large
  // share of the time, so such a kernel has narrower tiles and fewer blocks.
  const bool only_loads = !is_small && !problem.stores_rows;
  const int64_t two_lines = std::min(2 * kLineBytes / (problem.element_bytes * width), kWarpSize);
  const int64_t widest = is_small ? kFewAcross : only_loads ? two_lines : kWarpSize;
  params.threads_across_rows =
      problem.revisits ? threadsInLine(problem, width, most_across) : std::min({most_across, widest, block});
  // A tile as wide as the rows is one run of memory.
  if (!problem.revisits && !is_small && problem.rows.highest() < params.threads_across_rows * width) {
    params.threads_across_rows = divideUp(problem.rows.highest(), width);
  }
  params.threads_per_row = block / params.threads_across_rows;
  walkRowInSteps(problem, params.threads_across_rows * params.vector_width,
                 mostPointsPerThread(problem.graph, is_small), problem.machineThreads() / (only_loads ? 2 : 1), params);
}

// Rows that lie across memory: neighbouring threads, and the lanes of a vector, take neighbouring rows.
void sizeOuter(const ReductionProblem& problem, bool is_small, ReductionParams& params) {
  const int64_t width = params.vector_width;
  const int64_t most_across =
      powerOfTwoAbove(divideUp(sizeClass(problem.rows, kFewAcross / 2, 2 * kLargestBlock, kFewAcross), width));
  const int64_t longest = problem.revisits ? problem.longestHeld() : kLongestOuterStep;
  const int64_t length = sizeClass(problem.length, kShortRow, longest);
  if (length > longest) {
    return walkOuterRows(problem, is_small, most_across, params);
  }
  const int64_t block = problem.blockLimit(kBlock);
  const int64_t line = threadsInLine(problem, width, most_across);
  const int64_t most_held = problem.elementLimit(kHeldElements);
  const int64_t held =
      is_small ? std::min(most_held, std::max(mostPointsPerThread(problem.graph, is_small), width)) : most_held;
  const int64_t across = is_small && length * width <= held * kWarpSize * 2 ? std::min(line, kFewAcross) : line;
  const int64_t along = std::max(powerOfTwoAbove(divideUp(length * width, held)), block / most_across);
  params.threads_per_row = std::min(along, problem.blockLimit(kLargestBlock) / across);
  const int64_t blocks = powerOfTwoAbove(divideUp(length * width, most_held * params.threads_per_row));
  params.blocks_per_row = problem.revisits ? std::min(blocks, problem.clusterLimit()) : 1;
  params.threads_across_rows = std::max(across, block / params.threads_per_row);
  coverRowInOneStep(problem, length, params);
}

// The bytes that are loaded at each point, if every load that varies both along the rows and across them takes a whole
// run of memory for each row. Otherwise 0.
int64_t streamedBytesOfPlainRows(const KernelGraph& graph) {
  int64_t bytes = 0;
  for (const Access& access : accessesOf(graph)) {
    const KernelNode& node = *access.node;
    if (!access.isLoad() || (node.axes & graph.reduced()) == 0 || (node.axes & graph.kept()) == 0) {
      continue;
    }
    const Index start = node.access()->address - graph.position(graph.reduced());
    if (node.access()->predicate != 1 || !node.lookups.empty() || (graph.axesOf(start) & graph.reduced()) != 0) {
      return 0;
    }
    bytes += access.element_bytes;
  }
  return bytes;
}

// Few rows that fill a large block or a cluster fit the device at once, and none loads while it computes. So each
// prefetches the row that will take its place.
void prefetchLongRows(const ReductionProblem& problem, int64_t bytes, const Index& length, ReductionParams& params) {
  if (bytes == 0 || !params.is_inner || !params.is_one_step || problem.has_columns ||
      params.threads_across_rows * params.rows_per_thread != 1 ||
      params.threads_per_row * params.blocks_per_row.constant() < kLargestBlock) {
    return;
  }
  const int64_t row_bytes =
      bytes * params.threads_per_row * params.blocks_per_row.constant() * params.unroll * params.vector_width;
  params.lowering.blocks_ahead = kPrefetchedBytesPerMultiprocessor * problem.device.multiprocessors / row_bytes;
  params.lowering.row_length = length;
}

}  // namespace

ReductionParams chooseReduction(KernelGraph& graph, const DeviceProperties& device) {
  ReductionParams params;
  // Aligning the rows makes them longer, and masks their ends.
  const int64_t streamed_bytes = streamedBytesOfPlainRows(graph);
  const Index length = graph.count(graph.reduced());
  const bool is_aligned = alignRows(graph, device);
  const ReductionProblem first(graph, device);
  // Rows whose length changes take a variant for each size class already. Asking whether the kernel is small would
  // record one more guard, and double those.
  const bool varies = first.is_inner && !first.length.isConstant();
  const bool is_small = !varies && isSmall(graph, device);
  if (!varies || !holds(first.length <= kLongestUnvectorizedRow)) {
    const int64_t most = is_aligned ? 2
                         : first.is_inner
                             ? kMostVectorWidth
                             : std::min({kMostVectorWidth, mostPointsPerThread(graph, is_small), first.rowLimit()});
    params.vector_width = chooseVectorWidth(graph, first.accesses, first.is_inner ? first.reduced : first.kept,
                                            powerOfTwoBelow(first.elementLimit(most)));
  }
  // Choosing the width may have rewritten the graph's extents.
  const ReductionProblem problem(graph, device);
  params.kept = problem.kept;
  params.reduced = problem.reduced;
  params.is_inner = problem.is_inner;
  problem.is_inner ? sizeInner(problem, is_small, params) : sizeOuter(problem, is_small, params);
  prefetchLongRows(problem, streamed_bytes, length, params);
  return params;
}

}  // namespace tsfuser::schedule
