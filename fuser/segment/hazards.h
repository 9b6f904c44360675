#pragma once

// Nothing orders the threads of a kernel. These tell whether that matters to the accesses of one buffer.

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::segment {

// Whether the kernel's loads from `buffer` all see it as it was before the kernel's own stores to it: each either reads
// what no store writes, or what the same thread writes afterwards.
bool loadsComeFirst(const KernelGraph& graph, const GlobalBuffer* buffer);

// Whether the atomic `store` meets the kernel's other stores only within a thread, where their order is fixed. No two
// points of one store are taken to meet.
bool meetsOnlyInThread(const KernelGraph& graph, const KernelNode& store);

}  // namespace tsfuser::segment
