#pragma once

// A reduction may run along a short innermost axis and along outer ones, as a group norm does with channels last. Its
// rows are then made of pieces that are shorter than a cache line. In two stages, the first reduces the outer axes
// alone and reads whole lines, and the second has little left to do.

#include "fuser/segment/reduction_layout.h"

namespace tsfuser::segment {

bool isFasterInStages(const TensorView& reduction, const ReductionLayout& layout);

// Rewrites the reductions of `fusion` for which that holds.
void reduceInStages(Fusion& fusion);

}  // namespace tsfuser::segment
