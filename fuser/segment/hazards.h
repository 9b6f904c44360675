#pragma once

#include "fuser/schedule/kernel_graph.h"

namespace tsfuser::segment {

// Whether the kernel's loads from `array` all see it as it was before the kernel's own stores to it: each either reads
// what no store writes, or what the same thread writes afterwards.
bool loadsComeFirst(const schedule::KernelGraph& graph, const schedule::Array* array);

}  // namespace tsfuser::segment
