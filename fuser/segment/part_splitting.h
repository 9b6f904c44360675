#pragma once

// Index-set splitting. A nest over a cat computes every part at every point, and selects one. Split at the borders of
// the parts, each nest computes only its own, at the price of more launches.

#include "fuser/segment/index_patterns.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// Where the conditions of `graph` change along its kept axes.
Borders findBorders(const KernelGraph& graph);

// The nests for the parts of one axis of `nest`, or none if the cost model prefers the whole.
LoopNests splitIntoParts(const LoopNest& nest);

}  // namespace tsfuser::segment
