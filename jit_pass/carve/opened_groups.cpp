#include "jit_pass/carve/opened_groups.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"

namespace tsfuser {

namespace jit = torch::jit;

OpenedGroups openGroups(jit::Graph& graph) {
  OpenedGroups groups;
  for (const jit::Node* node : allNodes(graph)) {
    const std::optional<c10::IValue> text = isGroup(node) ? jit::toIValue(node->input(0)) : std::nullopt;
    if (!text) {
      continue;
    }
    OpenedGroup& group = groups[node];
    group.program = readProgram(text->toStringRef());
    const jit::use_list& uses = node->output(0)->uses();
    if (uses.size() == 1 && uses[0].user->kind() == c10::prim::ListUnpack) {
      group.results.assign(uses[0].user->outputs().begin(), uses[0].user->outputs().end());
    }
    group.results.resize(group.program.graph->outputs().size());
  }
  return groups;
}

}  // namespace tsfuser
