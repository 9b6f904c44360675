#pragma once

#include "fuser/segment/buffers.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// Spreads a scatter of many values into a small target, whose atomics would wait for one another, over replicas of that
// target. One more nest zeroes the replicas, and another adds their sum to the target.
LoopNests replicateScatters(LoopNests nests, Buffers& buffers);

}  // namespace tsfuser::segment
