#include "fuser/schedule/passes.h"

#include <algorithm>

namespace tsfuser::schedule {

using Kind = Value::Kind;

std::vector<std::set<int>> choosePasses(const KernelGraph& graph, Persistence persistence) {
  const Values live = graph.live();
  std::unordered_set<const Array*> loaded;
  int last = 0;
  for (const Value* value : live) {
    last = std::max(last, value->stage);
    loaded.insert(value->kind == Kind::Load ? value->array : nullptr);
  }
  std::vector<std::set<int>> passes(live.back()->id + 1);
  for (auto next = live.rbegin(); next != live.rend(); ++next) {
    const Value& value = **next;
    std::set<int>& ours = passes[value.id];
    const bool is_held =
        persistence == Persistence::Values || (persistence == Persistence::Loads && value.kind == Kind::Load);
    if (value.kind == Kind::Reduce) {
      ours = {value.stage - 1};
    } else if (value.isStore()) {
      ours = {loaded.count(value.array) != 0 ? last : value.stage};
    } else if (ours.empty()) {
      ours = {value.stage};
    } else if (is_held || (value.axes & graph.reduced()) == 0) {
      ours = {*ours.begin()};
    }
    for (const Value* operand : value.operands) {
      passes[operand->id].insert(ours.begin(), ours.end());
    }
  }
  return passes;
}

int64_t heldBytes(const KernelGraph& graph, Persistence persistence) {
  const std::vector<std::set<int>> passes = choosePasses(graph, persistence);
  std::map<int, std::unordered_set<const Value*>> held;  // after each pass
  for (const Value* value : graph.live()) {
    for (const Value* operand : value->operands) {
      const int last = *passes[value->id].rbegin();
      for (int pass = *passes[operand->id].rbegin(); pass < last && (operand->axes & graph.reduced()) != 0; ++pass) {
        held[pass].insert(operand);
      }
    }
  }
  int64_t most = 0;
  for (const auto& [pass, values] : held) {
    int64_t bytes = 0;
    for (const Value* value : values) {
      bytes += std::max<int64_t>(sizeOf(value->dtype), 2);
    }
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace tsfuser::schedule
