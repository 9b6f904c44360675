#pragma once

// A sum over rows, split in two: a kernel that walks those rows anyway stores a partial sum for each part of them, and
// a small nest adds up the parts.

#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// The kept axes of a nest that come before its reduced ones, and those that come after.
struct ColumnAxes {
  AxisSet batch = 0;
  AxisSet columns = 0;
};

// There is no answer unless the reduced axes lie together, and no reduction waits for another.
std::optional<ColumnAxes> findColumnAxes(const LoopNest& nest);

// The buffer of partial results for each Reduce node of a nest.
using PartialSums = std::vector<std::pair<const KernelNode*, const GlobalBuffer*>>;

// Adds a column store to `kernel` for each reduction of `nest`. `copier` copies from the one to the other.
PartialSums storePartialSums(const LoopNest& nest, GraphCopier& copier, KernelGraph& kernel, Buffers& buffers);

// `nest`, with each of its reductions running over `parts` partial results.
LoopNest finishPartialSums(const LoopNest& nest, const ColumnAxes& axes, int64_t parts,
                           const PartialSums& partial_sums);

}  // namespace tsfuser::segment
