#pragma once

// The builder's front end for TorchScript.

#include "fuser/error.h"
#include "jit_pass/builder/symbolic_value.h"

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

class LibraryFunction;

// One node of the graph's own block does not take the arguments at hand, though the others may.
class UnsupportedNode : public Unsupported {
 public:
  UnsupportedNode(const torch::jit::Node& node, const std::string& reason, bool ends_group)
      : Unsupported(reason), node_(&node), ends_group_(ends_group) {}

  const torch::jit::Node& node() const { return *node_; }
  // Whether no group could hold the node, as none can hold a wait for the device.
  bool endsGroup() const { return ends_group_; }

 private:
  const torch::jit::Node* node_;
  bool ends_group_;
};

struct BuiltGraph {
  SymbolicValues results;
  // The values that the graph's library ops gave, whether those became library steps or generated code.
  Tensors library_results;
  std::vector<const torch::jit::Node*> library_nodes;  // that gave each of them
  // The function of each library step, with the node that it comes from.
  std::vector<std::pair<std::shared_ptr<const LibraryFunction>, const torch::jit::Node*>> steps;
};

// Fills in `definition` with what `graph` does to the definition's arguments. Throws wherever eager would raise.
BuiltGraph buildGraph(const torch::jit::Graph& graph, Definition& definition);

}  // namespace tsfuser
