#pragma once

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser {

// Throws InternalError, with the printed graph, unless `graph` is one that the schedulers can turn into a correct
// kernel. Every kernel is verified before it is scheduled.
void verify(const KernelGraph& graph);

}  // namespace tsfuser
