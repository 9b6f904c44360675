#include "jit_pass/carve/masks.h"

#include "jit_pass/carve/effects.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// Null unless `node` is attention with a mask.
jit::Value* maskOf(jit::Node* node) {
  jit::Value* mask = inputNamed(node, "attn_mask");
  return mask != nullptr && isTensor(mask) ? mask : nullptr;
}

// The nodes whose tensors or lists are made from numbers alone, and are never changed.
NodeSet findMadeFromNumbers(jit::Graph& graph, const NodeSet& kept) {
  const EffectAnalysis effects(graph);
  std::unordered_set<int> written;
  for (jit::Node* node : graph.nodes()) {
    const std::vector<int> writes = effects.effectsOf(node).writes;
    written.insert(writes.begin(), writes.end());
  }
  const auto stays = [&](const jit::Value* value) {
    return isTensor(value) ? written.count(effects.elementsOf(value)) == 0
                           : value->type()->kind() != c10::TypeKind::ListType || !effects.isChanged(value);
  };
  NodeSet found;
  const auto is_made = [&](const jit::Value* input) {
    return stays(input) && (!holdsTensor(input) || found.count(input->node()) != 0);
  };
  for (jit::Node* node : graph.nodes()) {
    const OpKind kind = fusibleKind(node).value_or(OpKind::Host);
    const bool makes = kind == OpKind::Compute || kind == OpKind::View || kind == OpKind::Library ||
                       node->kind() == c10::prim::ListConstruct;
    if (makes && kept.count(node) == 0 && node->outputs().size() == 1 && stays(node->output()) &&
        std::all_of(node->inputs().begin(), node->inputs().end(), is_made) && effects.effectsOf(node).writes.empty()) {
      found.insert(node);
    }
  }
  return found;
}

}  // namespace

void remakeMasksAtUses(jit::Graph& graph, const NodeSet& kept) {
  const std::vector<jit::Node*> nodes(graph.nodes().begin(), graph.nodes().end());
  if (std::none_of(nodes.begin(), nodes.end(), maskOf)) {
    return;
  }
  const NodeSet made = findMadeFromNumbers(graph, kept);
  NodeSet copied;
  for (jit::Node* user : nodes) {
    jit::Value* mask = maskOf(user);
    if (mask == nullptr || made.count(mask->node()) == 0) {
      continue;
    }
    std::unordered_map<jit::Value*, jit::Value*> copies;
    const std::function<jit::Value*(jit::Value*)> copyOf = [&](jit::Value* value) {
      jit::Node* maker = value->node();
      if (made.count(maker) != 0 && copies.count(value) == 0) {
        copies.emplace(value, graph.createClone(maker, copyOf)->insertBefore(user)->output());
        copied.insert(maker);
      }
      return copies.count(value) != 0 ? copies.at(value) : value;
    };
    user->replaceInputWith(mask, copyOf(mask));
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (copied.count(*node) != 0 && !(*node)->hasUses()) {
      (*node)->destroy();
    }
  }
}

}  // namespace tsfuser
