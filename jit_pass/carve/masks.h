#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "jit_pass/carve/options.h"

namespace tsfuser {

// Gives each call of attention its own copy of a mask that is made from numbers alone, so that its group can see what
// the mask holds. This is for a graph that is cut into a row of groups. The nodes in `kept` are not copied or removed.
void remakeMasksAtUses(torch::jit::Graph& graph, const NodeSet& kept);

}  // namespace tsfuser
