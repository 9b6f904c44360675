#pragma once

// What the op table says of a TorchScript node.

#include <optional>

#include "jit_pass/builder/op_row.h"

namespace torch::jit {
struct Node;
}

namespace tsfuser {

// Null if the node's op has no row.
const OpEntry* findOp(const torch::jit::Node& node);
// The row of the node's op. For an op that has none, it is a row whose properties all have their defaults.
const OpRow& propertiesOf(const torch::jit::Node* node);

// See OpRow::most_parameters.
std::optional<size_t> mostParametersOf(const torch::jit::Node* node);

// Whether each of its operands and results has a type that may be inside a group.
bool hasBuildableTypes(const torch::jit::Node* node);

// Whether it is an op on a tuple or a dict, or one that changes a list, and has a row. The builder takes such an op
// only in a group that holds all the uses of the container.
bool isContainerOp(const torch::jit::Node* node);

// nullopt if the builder cannot take this node, or only as a container op. Decided by schema and constant arguments
// only, never by profiled types. A prim::If is judged by the graph pass, not here, and so is the body of a prim::Loop.
std::optional<OpKind> fusibleKind(const torch::jit::Node* node);

// Whether the builder can take this node as more than work on the host.
inline bool isFusibleTensorOp(const torch::jit::Node* node) {
  return fusibleKind(node).value_or(OpKind::Host) != OpKind::Host;
}

}  // namespace tsfuser
