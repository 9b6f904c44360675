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
#include "jit_pass/carve/graph_walk.h"
#include "jit_pass/group_op.h"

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

// Whether it or any module inside it has forward hooks.
bool hasHooks(const jit::Module& module) {
  for (const jit::Module& part : module.modules()) {
    if (!part.type()->getForwardPreHooks().empty() || !part.type()->getForwardHooks().empty()) {
      return true;
    }
  }
  return false;
}

// A clone has new types, which lack the forward hooks of the old.
void copyHooks(const jit::Module& original, const jit::Module& clone) {
  std::unordered_map<c10::TypePtr, c10::ClassTypePtr> types;
  const jit::module_list clones = clone.modules();
  auto next = clones.begin();
  for (const jit::Module& module : original.modules()) {
    types.emplace(module.type(), (*next++).type());
  }
  const auto retype = [&](const c10::TypePtr& type) -> c10::TypePtr {
    const auto found = types.find(type);
    return found != types.end() ? found->second : type;
  };
  const auto copy_for = [&](const c10::ClassType& type, const jit::Function& hook) {
    if (jit::Function* repeated = type.findHook(hook.name())) {
      return repeated;
    }
    const std::shared_ptr<jit::Graph> graph = graphOf(hook)->copy();
    graph->remapTypes(retype);
    const c10::QualifiedName name(*type.name(), hook.name());
    jit::Function* copy = clone._ivalue()->compilation_unit()->create_function(name, graph);
    copy->setSchema(hook.getSchema().cloneWithRemappedTypes(retype));
    return copy;
  };
  for (const auto& [old_type, type] : types) {
    for (const jit::Function* hook : old_type->expectRef<c10::ClassType>().getForwardPreHooks()) {
      type->addForwardPreHook(copy_for(*type, *hook));
    }
    for (const jit::Function* hook : old_type->expectRef<c10::ClassType>().getForwardHooks()) {
      type->addForwardHook(copy_for(*type, *hook));
    }
  }
}

}  // namespace

jit::Module optimize(const jit::Module& module) {
  const jit::Module carved = module.clone(/*inplace=*/true);
  // A method that calls another gets its ops, not its groups. Submodules may keep their calls, unless those are of the
  // original's hooks, which do not take the clone's types.
  const bool has_hooks = hasHooks(module);
  for (const jit::Module& part : carved.modules()) {
    for (const jit::Method& method : part.get_methods()) {
      if (has_hooks || part._ivalue() == carved._ivalue()) {
        inlineCalls(*method.graph());
      }
    }
  }
  for (const jit::Method& method : carved.get_methods()) {
    carveInlined(method.graph());
  }
  // A method that was inlined keeps, and would run, a copy of its graph from that time. A clone has none.
  jit::Module result = carved.clone(/*inplace=*/true);
  copyHooks(module, result);
  return result;
}

jit::StrongFunctionPtr optimize(const jit::Function& function) {
  jit::StrongFunctionPtr copy = freshCopy(function);
  const std::shared_ptr<jit::Graph> graph = graphOf(*copy.function_);
  inlineCalls(*graph);
  carveInlined(graph);
  return copy;
}

jit::StrongFunctionPtr freshCopy(const jit::Function& function) {
  auto unit = std::make_shared<jit::CompilationUnit>();
  jit::Function* copy = unit->create_function(function.qualname(), graphOf(function)->copy());
  copy->setSchema(function.getSchema());
  return {std::move(unit), copy};
}

}  // namespace tsfuser
