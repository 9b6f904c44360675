#include "jit_pass/optimize.h"

#include <torch/csrc/jit/passes/common_subexpression_elimination.h>
#include <torch/csrc/jit/passes/constant_pooling.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/loop_unrolling.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>
#include <torch/csrc/jit/passes/remove_expands.h>
#include <torch/csrc/jit/passes/remove_mutation.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include "jit_pass/carve/carve.h"
#include "jit_pass/module_clone.h"
#include "jit_pass/script/call_stacks.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

std::shared_ptr<jit::Graph> graphOf(const jit::Function& function) {
  return jit::toGraphFunction(const_cast<jit::Function&>(function)).graph();  // NOLINT: it has no const overload
}

bool hasCallToInline(jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  return std::any_of(nodes.begin(), nodes.end(), [](jit::Node* node) { return jit::tryToGraphFunction(node); });
}

void inlineCalls(jit::Graph& graph) {
  // Under autocast, callees would come with their casts built in.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // A callee that was first used under optimized_execution(False) brings calls of its own, ever after.
  while (hasCallToInline(graph)) {
    jit::Inline(graph);
  }
}

// A method calls a submodule's hooks as functions, which take the original's types and not those of a clone.
void inlineHooks(jit::Graph& graph) {
  const auto is_module = [](const jit::Value* value) { return value->type()->is_module(); };
  const auto calls_hook = [&](const jit::Node* node) {
    return node->kind() == c10::prim::CallFunction &&
           std::any_of(node->inputs().begin(), node->inputs().end(), is_module);
  };
  const std::vector<jit::Node*> nodes = allNodes(graph);
  if (std::any_of(nodes.begin(), nodes.end(), calls_hook)) {
    inlineCalls(graph);
  }
}

// TorchScript inserts the casts of such a region when the method first runs, and must see the ops to do so.
bool hasAutocastRegion(jit::Graph& graph) {
  const std::vector<jit::Node*> nodes = allNodes(graph);
  return std::any_of(nodes.begin(), nodes.end(), [](const jit::Node* node) { return enters(node, "autocast"); });
}

bool changesGradMode(jit::Graph& graph) {
  const c10::Symbol setter = c10::Symbol::aten("set_grad_enabled");
  const std::vector<jit::Node*> nodes = allNodes(graph);
  return std::any_of(nodes.begin(), nodes.end(),
                     [&](const jit::Node* node) { return node->kind() == setter || enters(node, "no_grad"); });
}

// The executor's own clean-up before it calls fusers, without the steps whose nodes cannot be saved.
void simplify(std::shared_ptr<jit::Graph>& graph) {
  jit::EraseShapeInformation(graph);  // a trace's types hold for its example alone
  jit::RemoveExpands(graph);
  jit::LowerSimpleTuples(graph);
  jit::PeepholeOptimize(graph);
  jit::ConstantPropagation(graph);
  jit::UnrollConstantLoops(graph);
  jit::RemoveListMutation(graph);
  jit::PeepholeOptimize(graph);
  jit::ConstantPropagation(graph);
  jit::EliminateDeadCode(graph);
  jit::ConstantPooling(graph);
  if (!changesGradMode(*graph)) {  // it would merge a result that has a history with one that has none
    jit::EliminateCommonSubexpression(graph);
  }
  jit::EraseShapeInformation(graph);
}

void carveInlined(std::shared_ptr<jit::Graph> graph) {
  // Reading the groups that are there already refuses any that is damaged or too new.
  for (const jit::Node* node : allNodes(*graph)) {
    if (isGroup(node)) {
      node->getOperation();
    }
  }
  if (hasAutocastRegion(*graph)) {
    return;
  }
  simplify(graph);
  CarveOptions options;
  options.differentiable = true;
  carveGroups(graph, options);
  jit::EliminateDeadCode(graph);
}

}  // namespace

jit::Module optimize(const jit::Module& module) {
  return cloneModule(module, [&](const jit::Function& function, std::shared_ptr<jit::Graph>& graph) {
    if (module.type()->findMethod(function.name()) == &function) {
      inlineCalls(*graph);
      carveInlined(graph);
    } else {
      inlineHooks(*graph);
    }
  });
}

jit::StrongFunctionPtr optimize(const jit::Function& function) {
  jit::StrongFunctionPtr copy = freshCopy(function);
  const std::shared_ptr<jit::Graph> graph = graphOf(*copy.function_);
  inlineCalls(*graph);
  carveInlined(graph);
  return copy;
}

jit::Module freshCopy(const jit::Module& module) {
  return cloneModule(module, [](const jit::Function&, std::shared_ptr<jit::Graph>& graph) { inlineHooks(*graph); });
}

jit::StrongFunctionPtr freshCopy(const jit::Function& function) {
  auto unit = std::make_shared<jit::CompilationUnit>();
  jit::Function* copy = unit->create_function(function.qualname(), graphOf(function)->copy());
  detachCallStacks(*graphOf(*copy));
  copy->setSchema(function.getSchema());
  return {std::move(unit), copy};
}

}  // namespace tsfuser
