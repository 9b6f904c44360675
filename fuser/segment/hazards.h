#pragma once

// Every load of an input must see it as it was before the call, also where the call writes it.

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::segment {

// Whether the kernel's loads from `buffer` all see it as it was before the kernel's own stores to it: each either reads
// what no store writes, or what the same thread writes afterwards.
bool loadsComeFirst(const KernelGraph& graph, const GlobalBuffer* buffer);

}  // namespace tsfuser::segment
