#pragma once

#include <vector>

namespace torch::jit {
struct Graph;
struct Node;
struct Value;
}  // namespace torch::jit

namespace tsfuser {

// Says that an input of a graph is a module's attribute, which the caller has read for it, as torch.compile does.
void markAsModuleState(torch::jit::Value& input);

// Whether it is a constant, a module's attribute, or an input that is marked as one.
bool isModuleState(const torch::jit::Value* value);

// The inputs of a group's program that are tensors which the script holds: its constants and its modules' attributes,
// also where it takes them from a container of such. They usually have the same values at every call.
std::vector<int> findStoredInputs(const torch::jit::Node& group);

// Whether an op of a group's program could use such a tensor as a table.
bool takesTables(torch::jit::Graph& program);

}  // namespace tsfuser
