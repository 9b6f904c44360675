#pragma once

#include <unordered_set>

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

// The ops that compute from a tensor which the graph also changes without autograd seeing it: through `.data`, or as a
// running statistic. A fused backward computes again from its group's inputs, and would get the changed values.
std::unordered_set<const torch::jit::Node*> findReadersOfUnseenWrites(torch::jit::Graph& graph);

}  // namespace tsfuser
