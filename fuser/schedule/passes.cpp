#include "fuser/schedule/passes.h"

#include <algorithm>

namespace tsfuser::schedule {

std::vector<std::set<int>> choosePasses(const KernelGraph& graph, Persistence persistence) {
  const KernelNodes live = graph.live();
  const auto loaded = graph.loadedBuffers();
  int last = 0;
  for (const KernelNode* node : live) {
    last = std::max(last, node->stage);
  }
  std::vector<std::set<int>> passes(live.back()->id + 1);
  for (auto next = live.rbegin(); next != live.rend(); ++next) {
    const KernelNode& node = **next;
    std::set<int>& ours = passes[node.id];
    const bool is_held =
        persistence == Persistence::Values || (persistence == Persistence::Loads && node.is<node::Load>());
    if (node.is<node::Reduce>() || node.is<node::Scan>()) {
      ours = {node.stage - 1};
    } else if (node.writesMemory()) {
      // A write in place waits for the last pass, since an earlier one may have to load its target again.
      ours = {loaded.count(node.buffer()) != 0 ? last : node.stage};
    } else if (ours.empty()) {
      ours = {node.stage};
    } else if (is_held || (node.axes & graph.reduced()) == 0) {
      ours = {*ours.begin()};
    }
    for (const KernelNode* operand : node.operands) {
      passes[operand->id].insert(ours.begin(), ours.end());
    }
  }
  return passes;
}

int64_t heldBytes(const KernelGraph& graph, Persistence persistence) {
  const std::vector<std::set<int>> passes = choosePasses(graph, persistence);
  std::map<int, std::unordered_set<const KernelNode*>> held;  // after each pass
  for (const KernelNode* node : graph.live()) {
    for (const KernelNode* operand : node->operands) {
      const int last = *passes[node->id].rbegin();
      for (int pass = *passes[operand->id].rbegin(); pass < last && (operand->axes & graph.reduced()) != 0; ++pass) {
        held[pass].insert(operand);
      }
    }
  }
  int64_t most = 0;
  for (const auto& [pass, nodes] : held) {
    int64_t bytes = 0;
    for (const KernelNode* node : nodes) {
      bytes += std::max<int64_t>(sizeOf(node->dtype), 2);
    }
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace tsfuser::schedule
