#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// `graph` as a Fusion, scheduled by whichever scheduler suits it.
KernelFusion scheduleKernel(KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const DeviceProperties& device);

}  // namespace tsfuser::schedule
