#pragma once

// A tensor is foreign to a call if the call's kernels cannot take it: it is sparse, quantized or a subclass, or it is
// on another device. A 0-dim CPU tensor is not foreign, since the host reads it.

#include <ATen/core/stack.h>

#include <vector>

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// The positions of the foreign tensors among a call's arguments.
std::vector<int> findForeignArguments(c10::ArrayRef<c10::IValue> arguments);

// Runs `graph` unfused on the arguments that end `stack`. Returns the nodes that took or gave a foreign tensor, as
// ascending positions in allNodes(graph).
std::vector<int> runAndFindForeignNodes(torch::jit::Graph& graph, torch::jit::Stack& stack);

}  // namespace tsfuser
