#pragma once

// Finds loads, or stores, that follow one another in a block and whose addresses differ only by constants, such as
// x[3 * i], x[3 * i + 1] and x[3 * i + 2]. Passes replace such a group with wider or better ordered accesses.

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

// Copies of single elements, all from or all to `buffer`, which is in global memory.
struct AccessGroup {
  Buffer* buffer;
  Index base;
  std::map<int64_t, Assign*> by_offset;  // each accesses element `base` + its key
};

// Whether `test` does nothing but load from global memory into registers.
bool onlyLoads(const If& test);

// The element of `copy` that is in global memory.
Element& inMemory(Assign& copy);

// Points some of the group's copies at registers in place of global memory, and returns the statements that fill those
// registers or store them. It appends the registers' declarations to `allocations`.
using RewriteGroup = std::function<Block(const AccessGroup& group, bool is_load, Block& allocations)>;

// Calls `rewrite` on each group among the statements of `block` itself. What it returns is put before the group's
// loads, or after its stores. Returns whether anything changed.
bool rewriteAccessGroups(Block& block, const RewriteGroup& rewrite);

}  // namespace tsfuser::lower
