#include <fmt/format.h>

#include <algorithm>

#include "fuser/index/lanes.h"
#include "fuser/lower/access_groups.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// Finds the runs of consecutive elements in `group` that make up an aligned vector. For example, four loads of x[4 * i]
// to x[4 * i + 3] become one vector load into a new array of registers, and the four then read that array. Returns the
// vector loads or stores.
Block joinIntoVectors(const AccessGroup& group, bool is_load, Kernel& kernel, Block& allocations) {
  const auto& copies = group.by_offset;
  const int64_t most = std::min(group.buffer->alignment, kMaxVectorBytes) / sizeOf(group.buffer->dtype);
  const int64_t aligned = copies.size() < 2 ? 1 : powerOfTwoFactor(group.base, most);
  Block vector_copies;
  for (auto first = copies.begin(); first != copies.end();) {
    const int64_t offset = first->first;
    int64_t width = aligned;
    while (width > 1 && (offset % width != 0 || std::distance(first, copies.lower_bound(offset + width)) < width)) {
      width /= 2;
    }
    if (width > 1) {
      Buffer* vector = kernel.addLocal(fmt::format("{}_vector{}", group.buffer->name, kernel.buffers.size()),
                                       group.buffer->dtype, width);
      allocations.emplace_back(Allocate{vector});
      vector_copies.push_back(transfer({vector}, {group.buffer, group.base + offset}, width, is_load));
      for (int64_t k = 0; k < width; ++k) {
        inMemory(*copies.at(offset + k)) = {vector, k};
      }
    }
    std::advance(first, width);
  }
  return vector_copies;
}

// Whether `test` loads 16-bit scalars that are zero where it fails.
bool loadsNarrowOrZero(const If& test) {
  return onlyLoads(test) && std::all_of(test.body.begin(), test.body.end(), [](const Statement& each) {
           const Buffer* target = each.is<Assign>() ? each.as<Assign>()->target.buffer : nullptr;
           return target != nullptr && target->is_zeroed && target->size == 1 && is16BitFloat(target->dtype);
         });
}

// Appends such a test, whose loads have been joined. Each vector takes the predicate, and is taken apart after the
// test. Inside it, the CUDA compiler would spend an instruction on moving each element to a register of its own.
void appendUnpacking(Block& out, If test) {
  Block scalar_loads;
  for (Statement& each : test.body) {
    if (auto* copy = each.as<VectorCopy>()) {
      copy->predicate = test.predicate;
    }
    const bool is_scalar_load = each.is<Assign>() && each.as<Assign>()->operands[0].isIn(MemoryType::Global);
    (is_scalar_load ? scalar_loads : out).push_back(std::move(each));
  }
  if (!scalar_loads.empty()) {
    appendIf(out, test.predicate, std::move(scalar_loads));
  }
}

}  // namespace

void joinNeighbours(Block& block, Kernel& kernel) {
  Block out;
  for (Statement& each : block) {
    If* test = each.as<If>();
    const bool unpacks = test != nullptr && loadsNarrowOrZero(*test);
    if (Block* body = bodyOf(each)) {
      joinNeighbours(*body, kernel);
    }
    if (test != nullptr) {
      joinNeighbours(test->otherwise, kernel);
    }
    if (unpacks) {
      appendUnpacking(out, std::move(*test));
    } else {
      out.push_back(std::move(each));
    }
  }
  block = std::move(out);
  rewriteAccessGroups(block, [&](const AccessGroup& group, bool is_load, Block& allocations) {
    return joinIntoVectors(group, is_load, kernel, allocations);
  });
}

}  // namespace tsfuser::lower
