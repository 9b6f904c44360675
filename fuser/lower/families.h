#pragma once

// Loads or stores that stand together in a block, and whose elements are neighbours in memory.

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

// Single copies whose addresses in one global buffer differ by constants, by those constants.
struct Family {
  Buffer* buffer;
  Index base;
  std::map<int64_t, Statement*> members;
};

// The element of `copy` that is in global memory.
Element& inMemory(Statement& copy);

// Gives the statements that take the place of the family's accesses, once it has pointed those at registers. They go
// before a run of loads, or after one of stores; `allocations` go before either.
using Regroup = std::function<Block(const Family& family, bool is_load, Block& allocations)>;

// Applies `regroup` to each family of each run of loads or of stores in `block` itself. Returns whether any changed.
bool regroupFamilies(Block& block, const Regroup& regroup);

}  // namespace tsfuser::lower
