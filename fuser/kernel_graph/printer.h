#pragma once

#include <string>

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser {

// "input0", "output1" or "scratch2".
std::string toString(const GlobalBuffer& buffer);

// The graph's axes, and then its live nodes, one on each line.
std::string toString(const KernelGraph& graph);

}  // namespace tsfuser
