#pragma once

#include <ATen/core/ivalue.h>

#include <vector>

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// Tells whether a call of a graph may draw random numbers. Dropout outside training does not.
class RandomNodes {
 public:
  explicit RandomNodes(torch::jit::Graph& graph);

  bool mayDraw(c10::ArrayRef<c10::IValue> arguments) const;

 private:
  bool always_draws_ = false;
  std::vector<size_t> training_flags_;  // among the graph's inputs
};

}  // namespace tsfuser
