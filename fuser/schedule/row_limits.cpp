#include "fuser/schedule/row_limits.h"

#include <algorithm>

#include "fuser/schedule/reduction_problem.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {

using namespace reduction;  // NOLINT(google-build-using-namespace): its tuning numbers

int64_t mostElementsForCode(int64_t instructions) {
  return 2 * powerOfTwoBelow(kMostThreadInstructions / std::max<int64_t>(instructions, 1));
}

int64_t longestHeldRow(const RowShape& shape, bool has_columns, const DeviceProperties& device) {
  const int64_t across = shape.is_inner ? 1 : kLineBytes / shape.element_bytes;
  const int64_t elements = has_columns || shape.element_bytes > kWordBytes ? kHeldElements : kMostHeldElements;
  const int64_t blocks = has_columns ? 1 : powerOfTwoBelow(device.max_cluster_size);
  return std::min(kLargestBlock, device.max_threads_per_block) * std::min(elements, shape.most_elements) * blocks /
         across;
}

bool canRevisitRows(const RowShape& shape, const DeviceProperties& device) {
  if (holds(shape.length <= longestHeldRow(shape, false, device))) {
    return true;
  }
  const Index row_blocks = shape.is_inner ? shape.rows : ceilDiv(shape.rows * shape.element_bytes, kLineBytes);
  const Index fills_device = row_blocks * powerOfTwoBelow(device.max_cluster_size) >= device.multiprocessors;
  return holds(anyOf({fills_device, shape.rows * shape.length <= kFewPoints}));
}

int64_t accumulatorBytes(const KernelGraph& graph) {
  int64_t bytes = 0;
  for (const KernelNode* node : graph.live()) {
    bytes += node->is<node::Reduce>() ? sizeOf(node->dtype) : 0;
  }
  return bytes;
}

int64_t mostAccumulatorBytes(const DeviceProperties& device) {
  return std::min(kMostAccumulatorBytes, device.max_shared_bytes_per_block / kSharedCopiesOfTotal);
}

const char* refuseReduction(const KernelGraph& graph, const DeviceProperties& device) {
  if (graph.raggedCoordinates().size() > 1) {
    return "its rows have other lengths";
  }
  const ReductionProblem problem(graph, device);
  if (problem.accumulator_bytes > mostAccumulatorBytes(device)) {
    return "the kernel would have more reductions than shared memory has room for";
  }
  if (!problem.has_columns) {
    return !problem.revisits || canRevisitRows(problem, device)
               ? nullptr
               : "the rows are too long to hold, and too few to fill the device";
  }
  if (!problem.has_rows_along_memory || problem.classOfRow(problem.longestHeld()) > problem.longestHeld()) {
    return "sums over rows need each row in the registers of one block";
  }
  // The threads that share a column add up their sums through shared memory. A row's totals need a word for each warp.
  const int64_t shared_bytes =
      problem.column_bytes * kBlock * problem.columnElements() + problem.accumulator_bytes * kWarpSize;
  if (problem.registersFor(problem.leanestPersistence(), kColumnElements) > kMostRegisters ||
      shared_bytes > device.max_shared_bytes_per_block) {
    return "the kernel would have more sums over rows than it has room for";
  }
  return nullptr;
}

int64_t chooseColumnParts(const KernelGraph& graph, AxisSet batch, const DeviceProperties& device) {
  // Numbers of rows that change fall into wide classes, as each is a variant.
  constexpr int64_t kBatchGrowth = 4;
  constexpr int64_t kLeastRows = 64;
  constexpr int64_t kRowGrowth = 16;
  ReductionProblem problem(graph, device);
  problem.has_columns = true;
  problem.column_bytes = sizeOf(DataType::Float);
  const int64_t threads = problem.threadsForColumns(sizeClass(problem.length, kShortRow, problem.longestHeld()));
  const int64_t block = std::max(threads, problem.blockLimit(kBlock));
  // One part for each block that is resident, but no more than there are rows for.
  const int64_t resident = std::max(problem.machineThreads() / 2 / block, device.multiprocessors);
  const int64_t most = std::max<int64_t>(resident / sizeClass(graph.count(batch), 2, resident, kBatchGrowth), 1);
  const int64_t rows = sizeClass(graph.count(graph.kept() & ~batch), kLeastRows, most * block / threads, kRowGrowth);
  return std::min(most, divideUp(rows, block / threads));
}

}  // namespace tsfuser::schedule
