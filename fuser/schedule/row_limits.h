#pragma once

// What one kernel with reductions can hold, in registers and in shared memory. The segmenter asks before it puts work
// together, so that the scheduler never has to refuse.

#include "fuser/device_properties.h"
#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::schedule {

// The rows of a kernel with reductions.
struct RowShape {
  Index rows;
  Index length;
  bool is_inner = true;       // whether the elements of a row are neighbours in memory
  int64_t element_bytes = 0;  // of the largest access
  int64_t most_elements = 0;  // that one thread can take, for the length of its code and for its registers
};

// RowShape::most_elements as far as the code decides it, for a kernel of `instructions` at each point.
int64_t mostElementsForCode(int64_t instructions);

// The longest row that the registers of a cluster hold, or those of one block if the kernel stores column sums.
int64_t longestHeldRow(const RowShape& shape, bool has_columns, const DeviceProperties& device);

// Whether a kernel should use a reduced value along its row. It should not where the rows are too long to hold and too
// few to fill the device: a kernel of its own for the reduction can spread each row over many blocks.
bool canRevisitRows(const RowShape& shape, const DeviceProperties& device);

// The bytes of the totals that a thread keeps for one row, and the most that any schedule has room for.
int64_t accumulatorBytes(const KernelGraph& graph);
int64_t mostAccumulatorBytes(const DeviceProperties& device);

// Why one kernel should not compute `graph`, which has reductions, or null.
const char* refuseReduction(const KernelGraph& graph, const DeviceProperties& device);

// Into how many parts the column stores of `graph` should divide the rows of each `batch`.
int64_t chooseColumnParts(const KernelGraph& graph, AxisSet batch, const DeviceProperties& device);

}  // namespace tsfuser::schedule
