#pragma once

#include <vector>

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace tsfuser {

// The inputs of a group's program that are tensors which the script holds: its constants and its modules' attributes,
// also where it takes them from a container of such. They usually have the same values at every call.
std::vector<int> findStoredInputs(const torch::jit::Node& group);

// Whether an op of a group's program could use such a tensor as a table.
bool takesTables(torch::jit::Graph& program);

}  // namespace tsfuser
