#pragma once

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::segment {

// The loop nests that are launched together, as one graph.
struct SegmentedKernel {
  KernelGraph graph;
  // Why its first nest could join no earlier kernel. It is empty for the first kernel.
  std::string reason;
};

// In the order to launch them.
using SegmentedKernels = std::vector<SegmentedKernel>;

}  // namespace tsfuser::segment
