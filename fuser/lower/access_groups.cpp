#include "fuser/lower/access_groups.h"

#include <algorithm>
#include <utility>

#include "fuser/index/polynomial.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

enum class Direction : uint8_t { None, Load, Store };

Direction directionOf(const Element& target, const Element& source) {
  if (source.access != Element::Access::Plain) {
    return Direction::None;
  }
  if (source.isIn(MemoryType::Global)) {
    return target.isIn(MemoryType::Local) ? Direction::Load : Direction::None;
  }
  return target.isIn(MemoryType::Global) ? Direction::Store : Direction::None;
}

// Whether the statement only loads from global memory into registers, or only stores to it.
Direction directionOf(const Statement& each) {
  if (const auto* copy = each.as<VectorCopy>()) {
    return directionOf(copy->target, copy->source);
  }
  const auto* assign = each.as<Assign>();
  return assign != nullptr && assign->op == Op::Copy ? directionOf(assign->target, assign->operands[0])
                                                     : Direction::None;
}

int64_t constantPart(const Index& index) {
  const std::vector<Summand> terms = termsOf(index);
  return !terms.empty() && terms[0].factors.empty() ? terms[0].coefficient : 0;
}

std::vector<AccessGroup> groupsOf(Block& run) {
  std::vector<AccessGroup> groups;
  for (Statement& each : run) {
    auto* copy = each.as<Assign>();
    if (copy == nullptr) {
      continue;
    }
    const Element& memory = inMemory(*copy);
    const int64_t offset = constantPart(memory.index);
    const AccessGroup own{memory.buffer, memory.index - offset, {}};
    auto group = std::find_if(groups.begin(), groups.end(),
                              [&](const AccessGroup& x) { return x.buffer == own.buffer && x.base == own.base; });
    group = group == groups.end() ? groups.insert(group, own) : group;
    group->by_offset.emplace(offset, copy);
  }
  return groups;
}

}  // namespace

bool onlyLoads(const If& test) {
  return test.otherwise.empty() && std::all_of(test.body.begin(), test.body.end(), [](const Statement& each) {
           return directionOf(each) == Direction::Load;
         });
}

void groupLoads(Block& block) {
  Block out;
  Block tests;  // of the present run
  for (Statement& each : block) {
    If* test = each.as<If>();
    if (test != nullptr && onlyLoads(*test)) {
      const auto same = std::find_if(tests.begin(), tests.end(),
                                     [&](const Statement& x) { return x.as<If>()->predicate == test->predicate; });
      same == tests.end() ? tests.push_back(std::move(each)) : append(same->as<If>()->body, std::move(test->body));
      continue;
    }
    if (Block* body = bodyOf(each)) {
      groupLoads(*body);
    }
    if (!each.is<Allocate>() && directionOf(each) != Direction::Load) {
      append(out, std::exchange(tests, {}));
    }
    out.push_back(std::move(each));
  }
  append(out, std::move(tests));
  block = std::move(out);
}

Element& inMemory(Assign& copy) {
  return copy.target.isIn(MemoryType::Global) ? copy.target : copy.operands[0];
}

bool rewriteAccessGroups(Block& block, const RewriteGroup& rewrite) {
  Block out;
  bool is_changed = false;
  for (auto next = block.begin(); next != block.end();) {
    const Direction direction = directionOf(*next);
    if (direction == Direction::None) {
      out.push_back(std::move(*next++));
      continue;
    }
    const auto end = std::find_if(next, block.end(), [&](const Statement& each) {
      return !each.is<Allocate>() && directionOf(each) != direction;
    });
    // A run is all loads or all stores, so its order does not matter.
    Block run(std::make_move_iterator(next), std::make_move_iterator(end));
    const bool is_load = direction == Direction::Load;
    Block added;
    for (const AccessGroup& group : groupsOf(run)) {
      append(added, rewrite(group, is_load, out));
    }
    is_changed = is_changed || !added.empty();
    append(out, std::move(is_load ? added : run));
    append(out, std::move(is_load ? run : added));
    next = end;
  }
  block = std::move(out);
  return is_changed;
}

}  // namespace tsfuser::lower
