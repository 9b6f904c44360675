#include "jit_pass/carve/rewrites.h"

#include "jit_pass/carve/candidates.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/stored_inputs.h"
#include "jit_pass/switches.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

// The number of axes that follow the channels in a convolution's result; nullopt for any other node.
std::optional<size_t> spatialRank(const jit::Node* node) {
  if (const std::optional<size_t> axes = propertiesOf(node).convolved_axes; axes != size_t{0}) {
    return axes;
  }
  // One stride may stand for all axes, so only the weight or a longer list tells.
  if (const auto weight = jit::constant_as<at::Tensor>(node->input(1)); weight && weight->dim() > 2) {
    return weight->dim() - 2;
  }
  const jit::Value* strides = node->input(3);
  const auto constant = jit::toIValue(strides);
  const size_t count = constant                                         ? constant->toListRef().size()
                       : strides->node()->kind() == prim::ListConstruct ? strides->node()->inputs().size()
                                                                        : 0;
  return count > 1 ? std::optional(count) : std::nullopt;
}

// Whether a kernel that tsfuser could make reads `value`, perhaps through a few views.
bool feedsFusibleWork(const jit::Value* value, int views = 4) {
  return std::any_of(value->uses().begin(), value->uses().end(), [&](const jit::Use& use) {
    const OpKind kind = fusibleKind(use.user).value_or(OpKind::Host);
    if (kind == OpKind::View || use.user->kind() == prim::ListUnpack || use.user->kind() == prim::ListConstruct) {
      const auto outputs = use.user->outputs();
      return views > 0 && std::any_of(outputs.begin(), outputs.end(),
                                      [&](const jit::Value* output) { return feedsFusibleWork(output, views - 1); });
    }
    return kind != OpKind::Host && kind != OpKind::Library;
  });
}

void peelBias(jit::Node* convolution, size_t spatial_rank) {
  jit::Graph& graph = *convolution->owningGraph();
  jit::Value* bias = convolution->input(2);
  jit::Value* unbiased = convolution->output();
  const jit::use_list uses = unbiased->uses();
  const jit::WithInsertPoint before(convolution);
  jit::Value* none = graph.insertConstant(c10::IValue());
  convolution->replaceInput(2, none);

  graph.setInsertPoint(convolution->next());
  const auto insert = [&](c10::Symbol kind, c10::ArrayRef<jit::Value*> inputs) {
    return graph.insertNode(graph.create(kind, inputs))->copyMetadata(convolution)->output();
  };
  // The bias of a scripted module is optional.
  jit::Node* branch = nullptr;
  if (!isTensor(bias)) {
    branch = insert(prim::If, {insert(aten::__isnot__, {bias, none})->setType(c10::BoolType::get())})->node();
    graph.setInsertPoint(branch->addBlock());
    branch->addBlock()->registerOutput(unbiased);
    bias = graph.insertUncheckedCast(bias, c10::TensorType::get());
  }
  bias = insert(aten::type_as, {bias, unbiased});  // autocast narrows the bias with the other operands
  for (size_t k = 0; k < spatial_rank; ++k) {
    bias = insert(aten::unsqueeze, {bias, graph.insertConstant(-1)});
  }
  jit::Value* biased = insert(aten::add, {unbiased, bias, graph.insertConstant(1)});
  if (branch != nullptr) {
    branch->blocks()[0]->registerOutput(std::exchange(biased, branch->output()));
  }
  for (const jit::Use& use : uses) {
    use.user->replaceInput(use.offset, biased);
  }
}

// A copy that is made while grad mode is off would lose its history.
bool mayChangeModesBetween(jit::Node* first, const jit::Node* last) {
  bool found = false;
  for (jit::Node* node = first; node != last; node = node->next()) {
    forEachNode(node, [&](const jit::Node* inner) {
      found = found || (inner->hasSideEffects() && !isOneOf(inner, {prim::RaiseException, aten::warn}));
    });
  }
  return found;
}

// Whether it takes elements out of a list at positions that are known.
bool takesApart(const jit::Node* node) {
  return node->kind() == prim::ListUnpack ||
         (node->kind() == aten::__getitem__ && node->input(1)->node()->kind() == prim::Constant);
}

bool isOnlyRead(const jit::Value* list) {
  return std::all_of(list->uses().begin(), list->uses().end(), [](const jit::Use& use) {
    return isOneOf(use.user, {prim::ListUnpack, aten::__getitem__, aten::len}) || isFusibleTensorOp(use.user);
  });
}

void buildAtEachUse(jit::Node* construct) {
  jit::Graph& graph = *construct->owningGraph();
  for (const jit::Use& use : jit::use_list(construct->output()->uses())) {
    jit::Node* copy = graph.createClone(construct, [](jit::Value* value) { return value; })->insertBefore(use.user);
    use.user->replaceInput(use.offset, copy->output());
  }
  construct->destroy();
}

void takeApartAtOnce(jit::Value* list) {
  jit::Node* last = list->node();
  for (const jit::Use& use : jit::use_list(list->uses())) {
    jit::Node* user = use.user;
    if (!takesApart(user) || user->owningBlock() != last->owningBlock()) {
      continue;
    }
    if (user->kind() == aten::__getitem__) {
      const jit::WithInsertPoint before(list->node());
      user->replaceInput(1, list->owningGraph()->insertConstant(*jit::toIValue(user->input(1))));
    }
    user->moveAfter(last);
    last = user;
  }
}

}  // namespace

void unwrapTracedNumbers(jit::Graph& graph) {
  for (jit::Node* node : allNodes(graph)) {
    if (!propertiesOf(node).takes_unwrapped_number || !isTensor(node->input(1))) {
      continue;
    }
    const at::Tensor tensor = jit::constant_as<at::Tensor>(node->input(1)).value_or(at::Tensor());
    if (tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number() &&
        (tensor.scalar_type() == c10::kLong || tensor.scalar_type() == c10::kDouble)) {
      const jit::WithInsertPoint before(node);
      node->replaceInput(1, graph.insertConstant(tensor.item()));
    }
  }
}

void peelConvolutionBias(jit::Graph& graph, const Placement& placement) {
  if (isSkipped(aten::add)) {
    return;
  }
  for (jit::Node* node : allNodes(graph)) {
    const std::optional<size_t> rank = spatialRank(node);
    // An add would accept a bias of the wrong dtype or length, for which the convolution raises an error. So only a
    // bias that belongs to a module, and can be trusted to fit, is taken out.
    if (rank && !node->input(2)->mustBeNone() && isModuleState(node->input(2)) &&
        placement.objection(node) == nullptr && feedsFusibleWork(node->output())) {
      peelBias(node, *rank);
    }
  }
}

void rebuildConstantLists(jit::Graph& graph) {
  for (jit::Node* node : allNodes(graph)) {
    const auto type = node->kind() == prim::Constant ? node->output()->type()->cast<c10::ListType>() : nullptr;
    if (!type || !type->getElementType()->isSubtypeOf(*c10::OptionalType::ofTensor()) || !isOnlyRead(node->output())) {
      continue;
    }
    const c10::IValue list = jit::toIValue(node->output()).value();
    const c10::ArrayRef<c10::IValue> tensors = list.toListRef();
    const auto is_dense = [](const c10::IValue& x) { return !x.isTensor() || x.toTensor().has_storage(); };
    if (!std::all_of(tensors.begin(), tensors.end(), is_dense)) {
      continue;
    }
    for (const jit::Use& use : jit::use_list(node->output()->uses())) {
      if (!isFusibleTensorOp(use.user)) {
        continue;
      }
      const jit::WithInsertPoint before(use.user);
      std::vector<jit::Value*> elements;
      for (const c10::IValue& element : tensors) {
        elements.push_back(graph.insertConstant(element));
      }
      use.user->replaceInput(use.offset,
                             graph.insertNode(graph.createList(type->getElementType(), elements))->output());
    }
  }
}

void rebuildParameterLists(jit::Graph& graph, const Placement& placement) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  if (std::none_of(nodes.begin(), nodes.end(), [](auto* node) { return mostParametersOf(node).has_value(); })) {
    return;
  }
  const EffectAnalysis effects(graph);
  for (jit::Node* node : nodes) {
    const std::optional<size_t> most = mostParametersOf(node);
    jit::Value* list = most ? inputNamed(node, "params") : nullptr;
    if (list == nullptr || list->node()->kind() != prim::GetAttr || placement.objection(node) != nullptr ||
        effects.isChanged(list)) {
      continue;
    }
    // Only a call knows the length. So the last element fills the places that are left, and a slice drops them.
    const jit::WithInsertPoint after(list->node()->next());
    jit::Value* length = graph.insert(aten::len, {list});
    jit::Value* last = graph.insert(aten::sub, {length, 1});
    std::vector<jit::Value*> elements;
    for (int64_t k = 0; k < static_cast<int64_t>(*most); ++k) {
      elements.push_back(graph.insert(aten::__getitem__, {list, graph.insert(prim::min, {last, k})}));
    }
    graph.setInsertPoint(node);
    jit::Value* padded = graph.insertNode(graph.createList(c10::TensorType::get(), elements))->output();
    node->replaceInputWith(list, graph.insert(aten::slice, {padded, 0, length}));
  }
}

void shortenListLifetimes(jit::Graph& graph, const NodeSet& kept) {
  for (jit::Node* node : allNodes(graph)) {
    if (kept.count(node) > 0 || node->outputs().size() != 1 ||
        node->output()->type()->kind() != c10::TypeKind::ListType || isPassable(*node->output()->type()) ||
        !isOnlyRead(node->output())) {
      continue;
    }
    if (node->kind() == prim::ListConstruct) {
      buildAtEachUse(node);
    } else if (isFusibleTensorOp(node)) {
      takeApartAtOnce(node->output());
    }
  }
}

void writeToCopies(std::vector<jit::Node*>& group) {
  const NodeSet members(group.begin(), group.end());
  for (auto place = group.begin(); place != group.end(); ++place) {
    jit::Node* node = *place;
    if (fusibleKind(node) != OpKind::InPlace || !isPointwise(node)) {
      continue;
    }
    jit::Value* target = node->input(0);
    jit::Node* maker = target->node();
    if (members.count(maker) == 0 && maker->owningBlock() == node->owningBlock() && target->uses().size() == 1 &&
        givesFreshTensors(maker) && !mayChangeModesBetween(maker, node)) {
      jit::Graph& graph = *node->owningGraph();
      const jit::WithInsertPoint before(node);
      jit::Node* copy = graph.insert(aten::clone, {target})->node()->copyMetadata(node);
      node->replaceInput(0, copy->output());
      place = group.insert(place, copy) + 1;
    }
  }
}

}  // namespace tsfuser
