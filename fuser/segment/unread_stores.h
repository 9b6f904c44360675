#pragma once

#include "fuser/segment/step.h"

namespace tsfuser::segment {

// Removes the stores to scratch buffers that no step loads, because every reader has joined the kernel that computes
// them or has folded away, and the kernels that are then empty.
Steps removeUnreadStores(Steps steps);

}  // namespace tsfuser::segment
