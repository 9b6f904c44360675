#include "fuser/lower/families.h"

#include <algorithm>

#include "fuser/index/polynomial.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

enum class Direction : uint8_t { None, Load, Store };

Direction directionOf(const Statement& each) {
  if ((each.kind != Kind::Assign && each.kind != Kind::Move) || each.op != Op::Copy ||
      each.operands[0].access != Element::Access::Plain) {
    return Direction::None;
  }
  const bool loads = each.operands[0].isIn(MemoryType::Global);
  return loads == each.target.isIn(MemoryType::Global) || (loads && !each.target.isIn(MemoryType::Local))
             ? Direction::None
         : loads ? Direction::Load
                 : Direction::Store;
}

int64_t constantPart(const Index& index) {
  const std::vector<Summand> terms = termsOf(index);
  return !terms.empty() && terms[0].factors.empty() ? terms[0].coefficient : 0;
}

std::vector<Family> familiesOf(Block& run) {
  std::vector<Family> families;
  for (Statement& copy : run) {
    if (copy.kind != Kind::Assign) {
      continue;
    }
    const Element& memory = inMemory(copy);
    const int64_t offset = constantPart(memory.index);
    const Family own{memory.buffer, memory.index - offset, {}};
    auto family = std::find_if(families.begin(), families.end(),
                               [&](const Family& x) { return x.buffer == own.buffer && x.base == own.base; });
    family = family == families.end() ? families.insert(family, own) : family;
    family->members.emplace(offset, &copy);
  }
  return families;
}

}  // namespace

Element& inMemory(Statement& copy) {
  return copy.target.isIn(MemoryType::Global) ? copy.target : copy.operands[0];
}

bool regroupFamilies(Block& block, const Regroup& regroup) {
  Block out;
  bool is_changed = false;
  for (auto next = block.begin(); next != block.end();) {
    const Direction direction = directionOf(*next);
    if (direction == Direction::None) {
      out.push_back(std::move(*next++));
      continue;
    }
    const auto end = std::find_if(next, block.end(), [&](const Statement& each) {
      return each.kind != Kind::Allocate && directionOf(each) != direction;
    });
    // A run is all loads or all stores, so its order does not matter.
    Block run(std::make_move_iterator(next), std::make_move_iterator(end));
    const bool is_load = direction == Direction::Load;
    Block moves;
    for (const Family& family : familiesOf(run)) {
      append(moves, regroup(family, is_load, out));
    }
    is_changed = is_changed || !moves.empty();
    append(out, std::move(is_load ? moves : run));
    append(out, std::move(is_load ? run : moves));
    next = end;
  }
  block = std::move(out);
  return is_changed;
}

}  // namespace tsfuser::lower
