#include "jit_pass/carve/gradient_targets.h"

#include "jit_pass/carve/effects.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

// The operand whose gradients `node` asks for, or null.
const jit::Value* targetOf(const jit::Node* node) {
  if (node->kind() == aten::retain_grad) {
    return node->input(0);
  }
  return isOneOf(node, {aten::grad, aten::_backward}) ? inputNamed(node, "inputs") : nullptr;
}

// The branch or loop whose block `node` starts or ends, or else `node` itself.
const jit::Node* carrierOf(const jit::Node* node) {
  const jit::Node* owner = isOneOf(node, {prim::Param, prim::Return}) ? node->owningBlock()->owningNode() : nullptr;
  return owner != nullptr ? owner : node;
}

bool stores(const jit::Node* node) {
  return node->kind() == prim::SetAttr || (node->maybeSchema() != nullptr && node->schema().is_mutable());
}

// Whether it is a new tensor that is only put into containers. All its other uses then lie outside its group anyway.
bool isOnlyStored(const jit::Value* value) {
  const auto is_store = [](const jit::Use& use) { return stores(use.user) && !isTensor(use.user->input(0)); };
  return givesFreshTensors(value->node()) && std::all_of(value->uses().begin(), value->uses().end(), is_store);
}

// Follows tensors back to the ops that make them, through aliases, containers and control flow.
class Search {
 public:
  std::unordered_set<const jit::Value*> run(jit::Graph& graph) {
    for (const jit::Node* node : allNodes(graph)) {
      if (const jit::Value* target = targetOf(node)) {
        add(target);
      }
    }
    while (!pending_.empty()) {
      const jit::Value* value = pending_.back();
      pending_.pop_back();
      addSources(carrierOf(value->node()));
      if (!isTensor(value)) {
        addContents(value);
      }
    }
    return std::move(found_);
  }

 private:
  void add(c10::ArrayRef<const jit::Value*> values) {
    for (const jit::Value* value : values) {
      if (mayHoldTensor(*value->type()) && !isOnlyStored(value) && found_.insert(value).second) {
        pending_.push_back(value);
      }
    }
  }

  void addSources(const jit::Node* maker) {
    if (givesFreshTensors(maker) || targetOf(maker) != nullptr) {
      return;
    }
    add(maker->inputs());
    for (const jit::Block* block : maker->blocks()) {
      add(block->outputs());
    }
  }

  // What is stored in the container, under this name or another.
  void addContents(const jit::Value* container) {
    const auto add_containers = [this](c10::ArrayRef<const jit::Value*> values) {
      for (const jit::Value* value : values) {
        if (!isTensor(value)) {
          add(value);
        }
      }
    };
    for (const jit::Use& use : container->uses()) {
      const jit::Node* user = carrierOf(use.user);
      if (stores(user)) {
        add(user->inputs());
      }
      add_containers(user->outputs());
      for (const jit::Block* block : user->blocks()) {
        add_containers(block->inputs());
      }
    }
  }

  std::unordered_set<const jit::Value*> found_;
  std::vector<const jit::Value*> pending_;
};

}  // namespace

std::unordered_set<const jit::Value*> findGradientTargets(jit::Graph& graph) {
  return Search().run(graph);
}

}  // namespace tsfuser
