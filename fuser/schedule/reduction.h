#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// The kept axes are merged into rows, and the reduced ones into the elements of a row. `blocks_per_row` blocks of
// `threads_per_row` threads share a row, and each thread takes `unroll` vectors at a time.
struct ReductionParams {
  AxisOrder kept;
  AxisOrder reduced;
  bool is_inner = true;  // whether vectors and neighbouring threads run along a row, or across rows
  int64_t vector_width = 1;
  int64_t threads_per_row = 1;
  int64_t threads_across_rows = 1;
  Index blocks_per_row = 1;
  int64_t unroll = 1;
  int64_t rows_per_thread = 1;  // of an inner reduction
  bool is_one_step = false;     // whether `unroll` vectors in each thread cover the row
  bool has_subtotals = false;   // whether each step is summed by itself, so that long sums lose fewer digits
  Persistence persistence = Persistence::Values;
  int64_t least_blocks = 0;  // see KernelFusion::least_blocks
  lower::Choices lowering;
};

ReductionParams chooseReduction(KernelGraph& graph, const DeviceProperties& device);
KernelFusion applyReduction(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const ReductionParams& params);

}  // namespace tsfuser::schedule
