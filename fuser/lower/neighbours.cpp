#include <fmt/format.h>

#include "fuser/index/lanes.h"
#include "fuser/lower/families.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// Has the members of each whole, aligned vector of the family go through a buffer, and gives the moves of those.
Block joinFamily(const Family& family, bool is_load, Kernel& kernel, Block& allocations) {
  const int64_t most = std::min(family.buffer->alignment, kMaxVectorBytes) / sizeOf(family.buffer->dtype);
  const int64_t aligned = family.members.size() < 2 ? 1 : powerOfTwoFactor(family.base, most);
  Block moves;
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
      allocations.push_back(statement(Statement::Kind::Allocate, {vector}));
      moves.push_back(transfer({vector}, {family.buffer, family.base + offset}, width, is_load));
      for (int64_t k = 0; k < width; ++k) {
        inMemory(*family.members.at(offset + k)) = {vector, k};
      }
    }
    std::advance(first, width);
  }
  return moves;
}

}  // namespace

void joinNeighbours(Block& block, Kernel& kernel) {
  for (Statement& each : block) {
    joinNeighbours(each.body, kernel);
    joinNeighbours(each.otherwise, kernel);
  }
  regroupFamilies(block, [&](const Family& family, bool is_load, Block& allocations) {
    return joinFamily(family, is_load, kernel, allocations);
  });
}

}  // namespace tsfuser::lower
