#include "jit_pass/carve/branch_results.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/carve/containers.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

std::vector<jit::Node*> allBranches(jit::Graph& graph) {
  std::vector<jit::Node*> branches = allNodes(graph);
  branches.erase(std::remove_if(branches.begin(), branches.end(), [](auto* node) { return node->kind() != prim::If; }),
                 branches.end());
  return branches;
}

void eraseResult(jit::Node* branch, size_t k) {
  branch->eraseOutput(k);
  for (jit::Block* arm : branch->blocks()) {
    arm->eraseOutput(k);
  }
}

bool isMadeInEachArm(const jit::Value* result) {
  const auto type = result->type()->cast<c10::TupleType>();
  const auto arms = result->node()->blocks();
  return type && !type->name() && std::all_of(arms.begin(), arms.end(), [&](const jit::Block* arm) {
           const jit::Node* maker = arm->outputs()[result->offset()]->node();
           return maker->kind() == prim::TupleConstruct || isLiteral(maker);
         });
}

jit::Value* partOf(jit::Value* tuple, size_t k) {
  jit::Node* maker = tuple->node();
  if (maker->kind() == prim::TupleConstruct) {
    return maker->input(k);
  }
  jit::Graph& graph = *tuple->owningGraph();
  const jit::WithInsertPoint before(maker);
  const std::optional<c10::IValue> constant = jit::toIValue(tuple);
  return constant ? graph.insertConstant(constant->toTupleRef().elements()[k])
                  : graph.insertNode(graph.createUninitialized(tuple->type()->containedType(k)))->output();
}

void giveParts(jit::Node* branch, size_t k) {
  jit::Graph& graph = *branch->owningGraph();
  const auto type = branch->output(k)->type()->expect<c10::TupleType>();
  std::vector<jit::Value*> parts;
  for (const c10::TypePtr& part : type->elements()) {
    for (jit::Block* arm : branch->blocks()) {
      arm->registerOutput(partOf(arm->outputs()[k], parts.size()));
    }
    parts.push_back(branch->addOutput()->setType(part));
  }
  branch->output(k)->replaceAllUsesWith(graph.createTuple(parts)->insertAfter(branch)->output());
  eraseResult(branch, k);
}

bool isOnlyTakenApart(const jit::Value* list) {
  const jit::Node* branch = list->node();
  const auto takes_element = [&](const jit::Use& use) {
    return use.user->kind() == aten::__getitem__ && use.user->input(1)->node()->kind() == prim::Constant &&
           use.user->owningBlock() == branch->owningBlock();
  };
  const auto gives_new_list = [&](const jit::Block* arm) {
    const jit::Value* given = arm->outputs()[list->offset()];
    return given->node()->owningBlock() == arm && makesNewList(given->node()) && given->uses().size() == 1;
  };
  return *list->type() == *c10::ListType::ofTensors() &&
         std::all_of(list->uses().begin(), list->uses().end(), takes_element) &&
         std::all_of(branch->blocks().begin(), branch->blocks().end(), gives_new_list);
}

void giveElements(jit::Node* branch, size_t k, Placement& placement) {
  jit::Graph& graph = *branch->owningGraph();
  for (const jit::Use& use : jit::use_list(branch->output(k)->uses())) {
    for (jit::Block* arm : branch->blocks()) {
      const jit::WithInsertPoint end(arm);
      jit::Value* position = graph.insertConstant(*jit::toIValue(use.user->input(1)));
      arm->registerOutput(graph.insertNode(graph.create(aten::__getitem__, {arm->outputs()[k], position}))
                              ->copyMetadata(use.user)
                              ->output());
    }
    placement.replace(use.user->output(), branch->addOutput());
    use.user->destroy();
  }
  eraseResult(branch, k);
}

}  // namespace

void takeTuplesApartInBranches(jit::Graph& graph) {
  // A branch goes after those whose results it may pass on, which are nested in it or come before it.
  const std::function<void(jit::Block*)> visit = [&](jit::Block* block) {
    for (jit::Node* node : block->nodes()) {
      std::for_each(node->blocks().begin(), node->blocks().end(), visit);
      for (size_t k = 0; node->kind() == prim::If && k < node->outputs().size();) {
        if (isMadeInEachArm(node->output(k))) {
          giveParts(node, k);
        } else {
          ++k;
        }
      }
    }
  };
  visit(graph.block());
}

void takeListsApartInBranches(jit::Graph& graph, Placement& placement) {
  for (jit::Node* branch : allBranches(graph)) {
    for (size_t k = branch->outputs().size(); k-- > 0;) {
      if (isOnlyTakenApart(branch->output(k))) {
        giveElements(branch, k, placement);
      }
    }
  }
}

}  // namespace tsfuser
