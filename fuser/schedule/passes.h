#pragma once

// A kernel goes along a row in passes. Each reduction ends a pass, and whatever uses its result is in a later one. A
// softmax has three: for the maximum, for the sum, and for the results.

#include <set>

#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::schedule {

// What a row holds from one pass to the next. Everything else is computed again.
enum class Persistence : uint8_t { Values, Loads, Nothing };

// For each node, by its id, the passes in which it is computed: the latest that will do.
std::vector<std::set<int>> choosePasses(const KernelGraph& graph, Persistence persistence);

// The most bytes that are held between two passes, for each element of a row.
int64_t heldBytes(const KernelGraph& graph, Persistence persistence);

}  // namespace tsfuser::schedule
