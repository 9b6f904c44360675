#pragma once

#include <optional>

namespace torch::jit {
struct Node;
}

namespace tsfuser {

enum class OpKind {
  Compute,  // makes fresh tensors; factories too
  View,     // may return an alias of its first input
  InPlace,  // writes an argument
  Random,   // draws numbers, and may alias or write as its schema says
  Host,     // sizes, dtypes, devices, numbers and list plumbing
};

// Whether each of its operands and results has a type that may be inside a group.
bool hasPlainTypes(const torch::jit::Node* node);

// nullopt if the builder cannot take this node. Decided by schema and constant arguments only, never by profiled types.
// A prim::If is judged by the graph pass, not here, and so is the body of a prim::Loop.
std::optional<OpKind> fusibleKind(const torch::jit::Node* node);

}  // namespace tsfuser
