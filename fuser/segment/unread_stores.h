#pragma once

#include "fuser/segment/kernel.h"

namespace tsfuser::segment {

// Removes the stores to scratch buffers that no kernel loads, because every reader has joined the kernel that computes
// them or has folded away, and the kernels that are then empty.
SegmentedKernels removeUnreadStores(SegmentedKernels kernels);

}  // namespace tsfuser::segment
