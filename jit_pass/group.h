#pragma once

#include <ATen/core/stack.h>

#include <memory>

namespace tsfuser {

struct GroupProgram;
class Split;

// Runs one carved subgraph: as fused kernels where its inputs allow, and as a Fallback where they do not.
class Group {
 public:
  // Unless the program is differentiable, inputs that need gradients are left to TorchScript to differentiate.
  explicit Group(const GroupProgram& program);
  ~Group();

  // Pops the subgraph's inputs and pushes its outputs. Returns the fallback that ran, or null. Thread-safe.
  std::shared_ptr<const Split> run(torch::jit::Stack& stack);
  // The same, with every op left to PyTorch.
  void runUnfused(torch::jit::Stack& stack);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
