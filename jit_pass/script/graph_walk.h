#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>
#include <initializer_list>

namespace tsfuser {

// Calls `visit` for `node`, then for every node nested in it.
template <typename Visit>
void forEachNode(torch::jit::Node* node, const Visit& visit) {
  visit(node);
  for (torch::jit::Block* block : node->blocks()) {
    for (torch::jit::Node* inner : block->nodes()) {
      forEachNode(inner, visit);
    }
  }
}

// Every node of `graph`, each before those nested in it. The list stays valid while nodes are added and moved.
inline std::vector<torch::jit::Node*> allNodes(torch::jit::Graph& graph) {
  std::vector<torch::jit::Node*> nodes;
  for (torch::jit::Node* top : graph.nodes()) {
    forEachNode(top, [&](torch::jit::Node* node) { nodes.push_back(node); });
  }
  return nodes;
}

// Calls `visit` for each value that `node`, a node nested in it, or the end of a nested block reads.
template <typename Visit>
void forEachOperand(torch::jit::Node* node, const Visit& visit) {
  forEachNode(node, [&](torch::jit::Node* inner) {
    std::for_each(inner->inputs().begin(), inner->inputs().end(), visit);
    for (torch::jit::Block* block : inner->blocks()) {
      std::for_each(block->outputs().begin(), block->outputs().end(), visit);
    }
  });
}

// Calls `visit` with each output of an If or a Loop, and each value that is carried into it.
template <typename Visit>
void forEachCarried(const torch::jit::Node* node, const Visit& visit) {
  // The values that are carried come last in each of these lists.
  for (size_t k = 1; k <= node->outputs().size(); ++k) {
    const torch::jit::Value* output = node->outputs().end()[-k];
    for (const torch::jit::Block* block : node->blocks()) {
      visit(output, block->outputs().end()[-k]);
      if (node->kind() == c10::prim::Loop) {
        visit(output, block->inputs().end()[-k]);
        visit(output, node->inputs().end()[-k]);
      }
    }
  }
}

inline bool isOneOf(const torch::jit::Node* node, std::initializer_list<c10::Symbol> kinds) {
  return std::find(kinds.begin(), kinds.end(), node->kind()) != kinds.end();
}

inline bool isTensor(const torch::jit::Value* value) {
  return value->type()->kind() == c10::TypeKind::TensorType;
}

// Whether it depends on nothing, so that each group may have a copy of it.
inline bool isLiteral(const torch::jit::Node* node) {
  return isOneOf(node, {c10::prim::Constant, c10::prim::Uninitialized});
}

// Whether it starts a `with` block over an object of the class `name`.
inline bool enters(const torch::jit::Node* node, std::string_view name) {
  const auto type = node->kind() == c10::prim::Enter ? node->input()->type()->cast<c10::ClassType>() : nullptr;
  return type && type->name() && type->name()->name() == name;
}

// The input that the node's schema calls `name`, or null.
inline torch::jit::Value* inputNamed(const torch::jit::Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  const std::optional<int> k = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
  return k ? node->input(*k) : nullptr;
}

}  // namespace tsfuser
