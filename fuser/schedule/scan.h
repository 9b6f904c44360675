#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// The threads that share a row walk it in steps. A step is `tiles` tiles, and in each of those a thread takes a run of
// `run` neighbouring elements.
struct ScanParams {
  AxisOrder kept;
  AxisOrder scanned;
  bool is_inner = true;      // whether vectors and neighbouring threads run along a row, or across rows
  int64_t vector_width = 1;  // the run of an inner row, or the outer rows of one thread
  int64_t run = 1;
  int64_t tiles = 1;
  int64_t threads_per_row = 1;
  int64_t threads_across_rows = 1;
};

// Why no kernel can hold the scans of `graph`, or null.
const char* refuseScans(const KernelGraph& graph);

ScanParams chooseScan(KernelGraph& graph, const DeviceProperties& device);
KernelFusion applyScan(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                       const ScanParams& params);

}  // namespace tsfuser::schedule
