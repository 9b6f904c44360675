#pragma once

#include <memory>

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

struct CarveOptions {
  // Whether each group is one autograd node. Otherwise a group runs unfused when an input needs gradients.
  bool differentiable = false;
  // Whether ops that write to a tensor may join groups.
  bool fuse_writes = true;
  // A node of the graph that joins no group.
  const torch::jit::Node* left_out = nullptr;
  // Whether the nodes before `left_out` may.
  bool fuse_before_left_out = true;
};

// Replaces the fusible nodes of `graph`, in every block, with tsfuser::group nodes. The graph computes what it did.
//
// A group's subgraph holds the nodes that fusibleKind takes, prim::Constant, and prim::If nodes made of those and of
// prim::RaiseException, prim::Uninitialized and aten::format. Its inputs and outputs are tensors, numbers, bools,
// devices, strings, lists of numbers, or optionals of these: never lists of tensors. Its types carry no shapes.
void carveGroups(const std::shared_ptr<torch::jit::Graph>& graph, const CarveOptions& options = {});

}  // namespace tsfuser
