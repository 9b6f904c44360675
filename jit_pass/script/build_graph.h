#pragma once

// The builder's front end for TorchScript.

#include "fuser/error.h"
#include "jit_pass/builder/symbolic_value.h"

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

// One node of the graph's own block does not take the arguments at hand, though the others may.
class UnsupportedNode : public Unsupported {
 public:
  UnsupportedNode(const torch::jit::Node& node, const std::string& reason) : Unsupported(reason), node_(&node) {}

  const torch::jit::Node& node() const { return *node_; }

 private:
  const torch::jit::Node* node_;
};

// Fills in `definition` with what `graph` does to the definition's arguments, and gives the graph's results. Throws
// wherever eager would raise.
SymbolicValues buildGraph(const torch::jit::Graph& graph, Definition& definition);

}  // namespace tsfuser
