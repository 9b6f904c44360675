#pragma once

#include "fuser/segment/loop_nest.h"
#include "fuser/segment/materialization.h"

namespace tsfuser::segment {

// Turns scatters into sums over an inverted index: the updates are sorted by the row of the target that they go to, and
// a thread sums those of one row in registers. Each sort is added to the library steps of `materialization`.
//
// It does so where the cost model finds that faster. Under deterministic algorithms it does so for every scatter of
// floats in which two updates can meet.
LoopNests invertScatters(LoopNests nests, Materialization& materialization, Buffers& buffers,
                         const CompileOptions& options);

}  // namespace tsfuser::segment
