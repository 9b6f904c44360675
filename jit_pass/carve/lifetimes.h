#pragma once

#include "jit_pass/lifetimes.h"

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// Tells each differentiable group of a carved graph what the rest of the graph does with its inputs and results: which
// it may overwrite afterwards, and which it holds for backward anyway. The answer becomes part of the group's program,
// and decides what its forward pass may save.
//
// `boundary` is given if the graph is itself the program of a group, and says the same of its own inputs and results.
void recordLifetimes(torch::jit::Graph& graph, const Lifetimes* boundary);

}  // namespace tsfuser
