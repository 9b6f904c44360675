#pragma once

#include <ATen/core/stack.h>

#include <memory>
#include <vector>

#include "jit_pass/saved/program_text.h"

namespace tsfuser {

// How a group's graph runs when its kernels cannot take a call: PyTorch runs the nodes that are in the way, and the
// others are carved into smaller groups. Those check their own inputs, so any fallback is right for any arguments.
struct Fallback {
  // The nodes that PyTorch runs, in ascending order of their positions in allNodes(graph).
  std::vector<int> left_out;
  // Whether a graph executor runs the result, in place of the bare interpreter. An executor differentiates the graph
  // with TorchScript's formulas, and the graph pass then carves both halves.
  bool in_executor = false;
};

// Runs the fallbacks of one graph. Most groups never need one, so each is made at its first run. Thread-safe.
class Fallbacks {
 public:
  explicit Fallbacks(GroupProgram program);
  ~Fallbacks();

  // Pops the graph's inputs and pushes its outputs.
  void run(const Fallback& fallback, torch::jit::Stack& stack);

  // Whether this thread is inside a fallback that runs in an executor.
  static bool isInExecutor();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tsfuser
