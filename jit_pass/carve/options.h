#pragma once

#include <unordered_set>

namespace torch::jit {
struct Node;
}

namespace tsfuser {

using NodeSet = std::unordered_set<const torch::jit::Node*>;

struct CarveOptions {
  // Whether each group is one autograd node. Otherwise a group runs unfused when an input needs gradients.
  bool differentiable = false;
  // Nodes of the graph that join no group.
  NodeSet left_out;
};

}  // namespace tsfuser
