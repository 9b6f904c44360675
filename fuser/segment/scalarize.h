#pragma once

#include "fuser/segment/loop_nest.h"
#include "fuser/segment/nest_plan.h"

namespace tsfuser::segment {

// Turns the demands of a finished plan into the nodes of a KernelGraph.
// There is one for each component that stores anything.
LoopNests scalarize(const NestPlan& plan, Buffers& buffers);

// A short reduction of `operands`, written out as arithmetic.
const KernelNode* reduceUnrolled(KernelGraph& graph, const node::Reduce& reduce, DataType dtype,
                                 const KernelNodes& operands);

}  // namespace tsfuser::segment
