#include "jit_pass/carve/no_grad.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/carve/containers.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/options.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/without_history.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

// Whether autograd could record the node. Other nodes that give tensors only pass them on.
bool isRecorded(const jit::Node* node) {
  if (const std::optional<OpKind> kind = fusibleKind(node)) {
    return kind != OpKind::Host;
  }
  if (isContainerOp(node) || node->maybeSchema() == nullptr || isOneOf(node, {prim::unchecked_cast})) {
    return false;
  }
  const std::vector<c10::Argument>& formals = node->schema().arguments();
  const auto takes_tensors = [](const c10::Argument& formal) {
    return formal.type()->kind() != c10::TypeKind::AnyType && mayHoldTensor(*formal.type());
  };
  return std::any_of(formals.begin(), formals.end(), takes_tensors) &&
         (writesTensor(node) || std::any_of(node->outputs().begin(), node->outputs().end(), holdsTensor));
}

bool isBufferOrAttribute(const jit::Value* tensor) {
  const jit::Node* read = tensor->node();
  const auto owner = read->kind() == prim::GetAttr ? read->input()->type()->cast<c10::ClassType>() : nullptr;
  return owner && owner->is_module() && !owner->is_parameter(owner->getAttributeSlot(read->s(c10::attr::name)));
}

// The nodes between the start and the end of one block.
class Body {
 public:
  // False if the block must stay.
  bool analyze(jit::Node* enter, const jit::Node* exit) {
    for (jit::Node* outer = enter->next(); outer != exit; outer = outer->next()) {
      forEachNode(outer, [&](jit::Node* node) { nodes_.push_back(node); });
    }
    inside_.insert(nodes_.begin(), nodes_.end());
    return std::all_of(nodes_.begin(), nodes_.end(), [this](const jit::Node* node) { return visit(node); }) &&
           std::none_of(borrowed_.begin(), borrowed_.end(), [this](const auto& entry) { return leaves(entry.first); });
  }

  void dropHistories() const {
    for (jit::Node* node : nodes_) {
      for (size_t k = 0; isRecorded(node) && k < node->inputs().size(); ++k) {
        const jit::WithInsertPoint before(node);
        node->replaceInput(k, withoutHistory(node->input(k), node));
      }
    }
  }

 private:
  // Whether it may have a history that the block's ops must not extend.
  bool isForeign(const jit::Value* value) const {
    if (!holdsTensor(value) || value->mustBeNone() || made_.count(value) > 0) {
      return false;
    }
    const std::optional<at::Tensor> constant = isTensor(value) ? jit::constant_as<at::Tensor>(value) : std::nullopt;
    return !constant || constant->requires_grad();
  }

  // The tensor from outside that `value` is, or may be an alias of. Null if the block has made its memory.
  const jit::Value* lenderOf(const jit::Value* value) const {
    if (const auto found = borrowed_.find(value); found != borrowed_.end()) {
      return found->second;
    }
    return holdsTensor(value) && !value->mustBeNone() && made_.count(value) == 0 ? value : nullptr;
  }

  static bool isWrittenOutList(const jit::Value* value) {
    return value->node()->kind() == prim::ListConstruct && isFixedList(value);
  }

  bool canDropHistory(const jit::Value* value) const {
    if (!isForeign(value) || isTensor(value)) {
      return true;
    }
    const auto elements = value->node()->inputs();
    return isWrittenOutList(value) &&
           std::all_of(elements.begin(), elements.end(), [this](const jit::Value* one) { return canDropHistory(one); });
  }

  jit::Value* withoutHistory(jit::Value* value, jit::Node* user) const {
    if (!isForeign(value)) {
      return value;
    }
    jit::Graph& graph = *value->owningGraph();
    if (isTensor(value)) {
      return graph.insertNode(graph.create(withoutHistoryKind(), {value}))->copyMetadata(user)->output();
    }
    const auto element = [&](jit::Value* one) { return withoutHistory(one, user); };
    return graph.insertNode(graph.createClone(value->node(), element))->output();
  }

  bool takesApart(const jit::Node* node) const {
    return isOneOf(node, {prim::ListUnpack, aten::__getitem__}) && made_.count(node->input(0)) > 0;
  }

  bool visit(const jit::Node* node) {
    if (isBarrier(node) || propertiesOf(node).reads_modes) {
      return false;
    }
    if (!isRecorded(node) && !takesApart(node)) {
      return true;
    }
    const auto inputs = node->inputs();
    if (!std::all_of(inputs.begin(), inputs.end(), [this](const jit::Value* one) { return canDropHistory(one); })) {
      return false;
    }
    // An op that has no row may change a tensor's shape or flags, which an alias does not share. Kernels cannot write
    // to an argument that needs gradients, unless grad mode is off for their whole group.
    for (const jit::Value* target : writtenTensors(node)) {
      const jit::Value* lender = lenderOf(target);
      if (!fusibleKind(node) || (lender != nullptr && !isBufferOrAttribute(lender))) {
        return false;
      }
    }
    const jit::Value* lender = nullptr;
    const size_t sources = givesFreshTensors(node) ? 0 : fusibleKind(node) ? 1 : inputs.size();
    for (size_t k = 0; lender == nullptr && k < std::min(sources, inputs.size()); ++k) {
      lender = lenderOf(inputs[k]);
    }
    for (const jit::Value* output : node->outputs()) {
      if (!isTensor(output) && holdsTensor(output) && !isFixedList(output)) {
        return false;
      }
      made_.insert(output);
      if (lender != nullptr && holdsTensor(output)) {
        borrowed_.emplace(output, lender);
      }
    }
    return true;
  }

  // Whether anything but the block's own ops gets hold of it. In eager, `x.contiguous()` may be `x` itself, with all
  // its history, and a view of `x` still needs gradients.
  bool leaves(const jit::Value* value) const {
    return std::any_of(value->uses().begin(), value->uses().end(), [this](const jit::Use& use) {
      const jit::Node* user = use.user;
      if (inside_.count(user) == 0) {
        return true;
      }
      if (user->kind() == prim::ListConstruct) {
        return leaves(user->output());
      }
      const bool asks_only =
          fusibleKind(user) && std::none_of(user->outputs().begin(), user->outputs().end(), holdsTensor);
      return !isRecorded(user) && !takesApart(user) && !asks_only;
    });
  }

  std::vector<jit::Node*> nodes_;
  NodeSet inside_;
  // The results of the block's ops, which have no history.
  std::unordered_set<const jit::Value*> made_;
  // Those of them that may be aliases of a tensor from outside, each with that tensor.
  std::unordered_map<const jit::Value*, const jit::Value*> borrowed_;
};

// The end of the block that `enter` starts, if that is PyTorch's no_grad and nothing else uses its object.
jit::Node* exitOf(const jit::Node* enter) {
  const jit::Value* object = enter->input();
  if (object->type()->expectRef<c10::ClassType>().name()->prefix().rfind("__torch__.torch.autograd.", 0) != 0 ||
      object->node()->kind() != prim::CreateObject || enter->hasUses()) {
    return nullptr;
  }
  jit::Node* exit = nullptr;
  for (const jit::Use& use : object->uses()) {
    jit::Node* user = use.user;
    if (user->kind() == prim::Exit && exit == nullptr && !user->hasUses() &&
        user->owningBlock() == enter->owningBlock()) {
      exit = user;
    } else if (user != enter && (user->kind() != prim::SetAttr || use.offset != 0)) {
      return nullptr;
    }
  }
  return exit;
}

}  // namespace

void dissolveNoGradBlocks(jit::Graph& graph) {
  std::vector<jit::Node*> starts = allNodes(graph);
  starts.erase(std::remove_if(starts.begin(), starts.end(), [](auto* node) { return !enters(node, "no_grad"); }),
               starts.end());
  // A block that stays is a barrier in the one around it, so the inner ones go first.
  for (auto enter = starts.rbegin(); enter != starts.rend(); ++enter) {
    const jit::Node* exit = exitOf(*enter);
    Body body;
    if (exit == nullptr || !body.analyze(*enter, exit)) {
      continue;
    }
    body.dropHistories();
    jit::Value* object = (*enter)->input();
    while (object->hasUses()) {
      object->uses().back().user->destroy();
    }
    object->node()->destroy();
  }
}

}  // namespace tsfuser
