#pragma once

#include <vector>

namespace torch::jit {
struct Node;
struct Value;
}  // namespace torch::jit

namespace tsfuser {

// Whether a group has its own copy of the value, and need not take it as an input.
bool isEmbedded(const torch::jit::Value* value);

// Replaces `nodes`, which are the last of their block, with a group node. If it throws, nothing has changed.
void outlineGroup(const std::vector<torch::jit::Node*>& nodes, bool differentiable);

}  // namespace tsfuser
