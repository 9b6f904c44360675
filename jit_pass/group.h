#pragma once

#include <ATen/core/stack.h>

#include <memory>

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// Runs one carved subgraph: as fused kernels where its inputs allow, and as a Fallback where they do not.
class Group {
 public:
  // Unless the group is `differentiable`, inputs that need gradients are left to TorchScript to differentiate.
  Group(const std::shared_ptr<torch::jit::Graph>& subgraph, bool differentiable);
  ~Group();

  // Pops the subgraph's inputs and pushes its outputs. Thread-safe.
  void run(torch::jit::Stack& stack);
  // The same, with every op left to PyTorch.
  void runUnfused(torch::jit::Stack& stack);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
