#include "jit_pass/carve/lifetimes.h"

#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/later_writes.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

// Whether `saves` is true of a use of the tensor, or of a view of it.
template <typename Predicate>
bool anyUse(const jit::Value* tensor, const Predicate& saves) {
  for (std::vector<const jit::Value*> pending{tensor}; !pending.empty();) {
    const jit::Value* value = pending.back();
    pending.pop_back();
    for (const jit::Use& use : value->uses()) {
      if (saves(use)) {
        return true;
      }
      if (use.offset == 0 && fusibleKind(use.user) == OpKind::View) {
        pending.insert(pending.end(), use.user->outputs().begin(), use.user->outputs().end());
      }
    }
  }
  return false;
}

// Whether eager's backward of an op beside the tensor, in the same graph, saves it.
bool isSavedByOp(const jit::Value* tensor) {
  return propertiesOf(tensor->node()).saves_result ||
         anyUse(tensor, [](const jit::Use& use) { return propertiesOf(use.user).saves_operands; });
}

class LifetimeAnalysis {
 public:
  LifetimeAnalysis(jit::Graph& graph, const OpenedGroups& groups, const Lifetimes* boundary)
      : groups_(groups), writes_(graph, groups, boundary) {
    for (size_t k = 0; boundary != nullptr && k < graph.inputs().size(); ++k) {
      retained_.emplace(graph.inputs()[k], boundary->ofInput(k) == Lifetime::Retained);
    }
  }

  Lifetimes of(const jit::Node* node) {
    const OpenedGroup& group = groups_.at(node);
    Lifetimes lifetimes;
    for (const jit::Value* input : node->inputs().slice(1)) {
      lifetimes.inputs.push_back(ofInput(input, node));
    }
    for (size_t k = 0; k < group.results.size(); ++k) {
      lifetimes.results.push_back(ofResult(group.results[k], group.program.graph->outputs()[k], node));
      if (group.results[k] != nullptr && !writes_.isExposed(group.results[k])) {
        lifetimes.internal_results.push_back(k);
      }
    }
    return lifetimes;
  }

 private:
  Lifetime ofInput(const jit::Value* input, const jit::Node* group) {
    if (!mayHoldTensor(*input->type())) {
      return Lifetime::Stays;
    }
    // The smaller groups of a fallback cannot tell that two inputs share memory.
    if (writes_.isWrittenAfter(input, group) || writes_.isWrittenThroughAnother(input, group)) {
      return Lifetime::Changes;
    }
    return isRetained(input) ? Lifetime::Retained : Lifetime::Stays;
  }

  // `inner` is the value that `result` has in the group's program.
  Lifetime ofResult(const jit::Value* result, const jit::Value* inner, const jit::Node* group) {
    if (result == nullptr || writes_.isWrittenAfter(result, group)) {
      return Lifetime::Changes;
    }
    if (isRetained(result)) {
      return Lifetime::Retained;
    }
    // Callers write to the tensors that they are given, unless eager would have saved those too.
    const auto saved_in_group = [this](const jit::Use& use) {
      const auto user = groups_.find(use.user);
      return user != groups_.end() && isSavedByOp(user->second.program.graph->inputs()[use.offset - 1]);
    };
    const bool is_safe = !writes_.escapes(result) || isSavedByOp(inner) || anyUse(result, saved_in_group);
    return is_safe ? Lifetime::Stays : Lifetime::Changes;
  }

  // Whether a module, the graph or an op that PyTorch runs holds the tensor.
  bool isRetained(const jit::Value* tensor) {
    const auto [known, is_new] = retained_.try_emplace(tensor);
    if (is_new) {
      known->second = isOneOf(tensor->node(), {prim::GetAttr, prim::Constant}) || isSavedByOp(tensor);
    }
    return known->second;
  }

  const OpenedGroups& groups_;
  const LaterWrites writes_;
  std::unordered_map<const jit::Value*, bool> retained_;
};

}  // namespace

void recordLifetimes(jit::Graph& graph, const Lifetimes* boundary) {
  const OpenedGroups groups = openGroups(graph);
  LifetimeAnalysis analysis(graph, groups, boundary);
  for (jit::Node* node : allNodes(graph)) {
    const auto group = groups.find(node);
    if (group == groups.end() || !group->second.program.differentiable) {
      continue;
    }
    GroupProgram program = group->second.program;
    program.lifetimes = analysis.of(node);
    const jit::WithInsertPoint before(node);
    node->replaceInput(0, graph.insertConstant(writeProgram(program)));
  }
}

}  // namespace tsfuser
