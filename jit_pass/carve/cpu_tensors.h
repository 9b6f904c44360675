#pragma once

#include "jit_pass/carve/placement.h"

namespace tsfuser {

// Scripts make small tensors on the CPU from sizes and constants: masks, grids of positions, stand-ins for shapes. Each
// would cut a group, and its copy would make the host wait for the device. So a tensor that is then moved to a device
// is made there, and one that only serves to broadcast shapes becomes arithmetic on sizes.
void replaceCpuTensors(torch::jit::Graph& graph, Placement& placement);

// Freezing turns such a tensor into a constant, which has to be copied. This lets the host go on without waiting for
// the copy. It is not for a graph that may be saved, whose constants may be loaded to a GPU and copied the other way.
void copyConstantsWithoutWaiting(torch::jit::Graph& graph);

}  // namespace tsfuser
