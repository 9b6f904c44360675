#pragma once

#include <ATen/core/stack.h>

#include <memory>
#include <string>

namespace torch::jit {
struct Node;
}

namespace tsfuser {

struct GroupProgram;
class LibraryFunction;
class Split;

// Runs one carved subgraph: as fused kernels where its inputs allow, and as a Fallback where they do not.
class Group {
 public:
  // Unless the program is differentiable, inputs that need gradients are left to TorchScript to differentiate.
  // Groups with equal keys share their plans and kernels, so their programs may differ only in their source lines.
  Group(const GroupProgram& program, const std::string& key);
  ~Group();

  // Pops the subgraph's inputs and pushes its outputs. Returns the fallback that ran, or null. Thread-safe.
  std::shared_ptr<const Split> run(torch::jit::Stack& stack);
  // The same, with every op left to PyTorch.
  void runUnfused(torch::jit::Stack& stack);

  // The node that a library step of its plans comes from, or null.
  const torch::jit::Node* nodeOf(const std::shared_ptr<const LibraryFunction>& function) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
