// Loading the library puts the carving pass into every graph executor.

#include <torch/csrc/jit/passes/pass_manager.h>

#include "jit_pass/carve/carve.h"
#include "jit_pass/carve/cpu_tensors.h"
#include "jit_pass/host_torch.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"
#include "jit_pass/switches.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

// TorchScript checks `with torch.jit.strict_fusion()` by looking for the guards of its own fusers. Where the body is
// one group, the demand is met, and the region goes. Any other stays, and TorchScript names what is unfused.
void removeMetFusionDemands(jit::Graph& graph) {
  std::vector<jit::Node*> demands = allNodes(graph);
  const auto is_other = [](const jit::Node* node) { return !enters(node, "strict_fusion"); };
  demands.erase(std::remove_if(demands.begin(), demands.end(), is_other), demands.end());
  for (jit::Node* enter : demands) {
    jit::Node* node = enter->next();
    int groups = 0;
    for (; isGroup(node) || isOneOf(node, {prim::Constant, prim::ListUnpack, prim::unchecked_cast, prim::GetAttr});
         node = node->next()) {
      groups += isGroup(node) ? 1 : 0;
    }
    if (groups == 1 && node->kind() == prim::Exit && !node->hasUses() && !enter->hasUses()) {
      node->destroy();
      enter->destroy();
    }
  }
}

void runPass(std::shared_ptr<jit::Graph>& graph) {
  if (!isEnabled()) {
    if (PassLog* log = PassLog::current()) {
      log->leaveOutAll(*graph, kSwitchedOff);
    }
    return;
  }
  carveGroups(graph);
  copyConstantsWithoutWaiting(*graph);
  removeMetFusionDemands(*graph);
}

[[maybe_unused]] const bool registration = registerInOwnTorch([] { jit::registerPrePass(runPass); });

}  // namespace
}  // namespace tsfuser
