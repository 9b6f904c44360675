#pragma once

#include <unordered_set>

namespace torch::jit {
struct Node;
}

namespace tsfuser {

struct Lifetimes;

using NodeSet = std::unordered_set<const torch::jit::Node*>;

struct CarveOptions {
  // Whether each group records autograd nodes of its own. Otherwise a group runs unfused when an input needs gradients.
  bool differentiable = false;
  // Nodes of the graph that join no group.
  NodeSet left_out;
  const char* left_out_reason = "";
  // Whether the nodes before each of those are kept out of the groups of the nodes after it.
  bool separates = false;
  // If the graph is the program of a differentiable group: what becomes of its inputs and results.
  const Lifetimes* boundary = nullptr;
};

}  // namespace tsfuser
