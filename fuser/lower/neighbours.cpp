#include <fmt/format.h>

#include <algorithm>

#include "fuser/index/lanes.h"
#include "fuser/index/polynomial.h"
#include "fuser/lower/passes.h"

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

Element& inMemory(Statement& copy) {
  return copy.target.isIn(MemoryType::Global) ? copy.target : copy.operands[0];
}

int64_t constantPart(const Index& index) {
  const std::vector<Summand> terms = termsOf(index);
  return !terms.empty() && terms[0].factors.empty() ? terms[0].coefficient : 0;
}

// Copies whose addresses in one buffer differ by constants, by those constants.
struct Family {
  Buffer* buffer;
  Index base;
  std::map<int64_t, Statement*> members;
};

// Has the members of each whole, aligned vector of the family go through a buffer, and appends the moves of those.
void joinFamily(const Family& family, bool is_load, Kernel& kernel, Block& allocations, Block& moves) {
  const int64_t most = std::min(family.buffer->alignment, kMaxVectorBytes) / sizeOf(family.buffer->dtype);
  const int64_t aligned = family.members.size() < 2 ? 1 : powerOfTwoFactor(family.base, most);
  for (auto first = family.members.begin(); first != family.members.end();) {
    const int64_t offset = first->first;
    int64_t width = aligned;
    while (width > 1 &&
           (offset % width != 0 || std::distance(first, family.members.lower_bound(offset + width)) < width)) {
      width /= 2;
    }
    if (width > 1) {
      Buffer* vector = kernel.addLocal(fmt::format("{}_vector{}", family.buffer->name, kernel.buffers.size()),
                                       family.buffer->dtype, width);
      const Element memory{family.buffer, family.base + offset};
      allocations.push_back(statement(Kind::Allocate, {vector}));
      moves.push_back(is_load ? statement(Kind::Move, {vector}, {memory}) : statement(Kind::Move, memory, {{vector}}));
      moves.back().count = width;
      for (int64_t k = 0; k < width; ++k) {
        inMemory(*family.members.at(offset + k)) = {vector, k};
      }
    }
    std::advance(first, width);
  }
}

// `run` is all loads or all stores, so its order does not matter.
void joinRun(Block run, bool is_load, Kernel& kernel, Block& out) {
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
  Block moves;
  for (const Family& family : families) {
    joinFamily(family, is_load, kernel, out, moves);
  }
  append(out, std::move(is_load ? moves : run));
  append(out, std::move(is_load ? run : moves));
}

}  // namespace

void joinNeighbours(Block& block, Kernel& kernel) {
  Block out;
  for (auto next = block.begin(); next != block.end();) {
    const Direction direction = directionOf(*next);
    if (direction == Direction::None) {
      joinNeighbours(next->body, kernel);
      out.push_back(std::move(*next++));
      continue;
    }
    const auto end = std::find_if(next, block.end(), [&](const Statement& each) {
      return each.kind != Kind::Allocate && directionOf(each) != direction;
    });
    joinRun({std::make_move_iterator(next), std::make_move_iterator(end)}, direction == Direction::Load, kernel, out);
    next = end;
  }
  block = std::move(out);
}

}  // namespace tsfuser::lower
