#pragma once

#include <unordered_set>

namespace torch::jit {
struct Graph;
struct Value;
}  // namespace torch::jit

namespace tsfuser {

// Every value that may be, or may hold, a tensor whose gradient the graph asks for, with torch.autograd.grad or
// retain_grad. Autograd does not see the uses of a tensor inside the group that makes it, so no group may make these.
std::unordered_set<const torch::jit::Value*> findGradientTargets(torch::jit::Graph& graph);

}  // namespace tsfuser
