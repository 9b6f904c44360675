#include "fuser/schedule/reduction_problem.h"

#include <algorithm>

#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {

using namespace reduction;  // NOLINT(google-build-using-namespace): its tuning numbers

ReductionProblem::ReductionProblem(const KernelGraph& kernel, const DeviceProperties& properties)
    : graph(kernel),
      device(properties),
      accesses(accessesOf(graph)),
      has_columns(graph.columns.parts != 0),
      accumulator_bytes(accumulatorBytes(graph)),
      held_value_bytes(heldBytes(graph, Persistence::Values)),
      held_load_bytes(heldBytes(graph, Persistence::Loads)) {
  const Access& main = dominantAccess(accesses);
  kept = orderAxes(graph.kept(), main);
  reduced = orderAxes(graph.reduced(), main);
  rows = graph.count(graph.kept());
  length = graph.count(graph.reduced());
  has_rows_along_memory = main.innermost() == graph.axes().size() || (graph.reduced() & axisBit(main.innermost())) != 0;
  // Column stores have only an inner schedule. The access that made it the better one may have been removed since.
  is_inner = has_rows_along_memory || has_columns;
  element_bytes = main.element_bytes;
  loaded_bytes = std::max(loadedBytesPerPoint(accesses, graph.all()), element_bytes);
  stores_rows = std::any_of(accesses.begin(), accesses.end(), [&](const Access& access) {
    return !access.isLoad() && (access.node->axes & graph.reduced()) != 0;
  });
  for (const KernelNode* node : graph.live()) {
    revisits = revisits || graph.revisitsRow(*node);
    column_bytes += node->is<node::ColumnStore>() ? sizeOf(node->dtype) : 0;
  }
  const int64_t held_bytes = std::max<int64_t>(std::min(held_value_bytes, held_load_bytes) + column_bytes, 1);
  const int64_t fitting = (kMostRegisters - kWorkingRegisters) * kWordBytes / held_bytes;
  most_elements = std::clamp<int64_t>(fitting, 1, mostElementsForCode(instructionCount(graph)));
  if (!revisits && !has_columns) {
    const int64_t room = (kMostRegisters - kWorkingRegisters) * kWordBytes - accumulator_bytes;
    most_elements = std::clamp<int64_t>(room / loaded_bytes, 1, most_elements);
  }
}

int64_t ReductionProblem::clusterLimit() const {
  return has_columns ? 1 : powerOfTwoBelow(device.max_cluster_size);
}

int64_t ReductionProblem::rowLimit() const {
  return powerOfTwoBelow(mostAccumulatorBytes(device) / std::max<int64_t>(accumulator_bytes, 1));
}

int64_t ReductionProblem::classOfRow(int64_t longest) const {
  return holds(length <= kVeryShortRow) ? sizeClass(length, kVeryShortRow / 2, kVeryShortRow)
                                        : sizeClass(length, kShortRow, longest);
}

int64_t ReductionProblem::registersFor(Persistence persistence, int64_t elements) const {
  const int64_t held_bytes = persistence == Persistence::Loads ? held_load_bytes : held_value_bytes;
  return kWorkingRegisters + elements * (held_bytes + column_bytes) / kWordBytes;
}

Persistence ReductionProblem::leanestPersistence() const {
  return held_load_bytes < held_value_bytes ? Persistence::Loads : Persistence::Values;
}

int64_t ReductionProblem::columnElements() const {
  const bool has_room =
      registersFor(Persistence::Values, 2 * kColumnElements) <= kComfortableRegisters + kColumnElements;
  return has_room ? 2 * kColumnElements : kColumnElements;
}

int64_t ReductionProblem::threadsForColumns(int64_t row_length) const {
  const int64_t threads = powerOfTwoAbove(divideUp(row_length, elementLimit(columnElements())));
  return blockLimit(std::clamp(threads, kFewAcross, kLargestBlock));
}

}  // namespace tsfuser::schedule
