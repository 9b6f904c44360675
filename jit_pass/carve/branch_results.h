#pragma once

// No tuple and no list of tensors can leave a group. These rewrites have a branch give the elements of one instead.

#include "jit_pass/carve/placement.h"

namespace tsfuser {

// For a tuple that each arm makes. It is made again after the branch, and the arms' own are left as dead code.
void takeTuplesApartInBranches(torch::jit::Graph& graph);

// For a list that is only taken apart.
void takeListsApartInBranches(torch::jit::Graph& graph, Placement& placement);

}  // namespace tsfuser
