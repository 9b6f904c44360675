#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// A block takes a tile of rows by columns, and a thread `unroll` vectors of it. With no row axes the vectors follow one
// another. With some, they lie in one column, so that what depends only on the row or only on the column is reused.
struct PointwiseParams {
  AxisOrder rows;
  AxisOrder columns;
  int64_t vector_width = 1;
  int64_t unroll = 1;
  int64_t threads_x = 1;
  int64_t threads_y = 1;
  // Whether the accesses of one point lie side by side. They then stand together in the code, to be joined into
  // vectors.
  bool is_interleaved = false;
  bool stages_short_rows = false;  // in shared memory, where they are too long to move directly
};

PointwiseParams choosePointwise(KernelGraph& graph, const DeviceProperties& device);
KernelFusion applyPointwise(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const PointwiseParams& params);

}  // namespace tsfuser::schedule
