#pragma once

#include "fuser/device_properties.h"
#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::schedule {

// Rows of an odd length start anywhere in a cache line, so no vector is aligned and each warp's stores cut through
// sectors. Where that is slow, this starts each row of `graph` at the beginning of the line in which its stores start,
// and masks the points before and after the true row. Returns whether it did.
bool alignRows(KernelGraph& graph, const DeviceProperties& device);

}  // namespace tsfuser::schedule
