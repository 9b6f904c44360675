#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// For reductions over ragged rows. The kept axes along which the length changes are merged into *runs*, and the others
// into *channels*. A thread takes one vector of channels, and walks its share of a run with the totals in registers.
struct RaggedParams {
  AxisOrder runs;
  AxisOrder channels;
  AxisOrder reduced;
  int64_t vector_width = 1;
  int64_t threads_across_channels = 1;
  int64_t threads_per_run = 1;
  int64_t runs_per_block = 1;
  Index blocks_per_run = 1;
};

RaggedParams chooseRagged(KernelGraph& graph, const DeviceProperties& device);
KernelFusion applyRagged(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                         const RaggedParams& params);

}  // namespace tsfuser::schedule
