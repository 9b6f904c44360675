#pragma once

// The passes over a lowered kernel, in the order that they run.

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

// Moves each test, and each look-up, out of the loops that it does not depend on.
void hoistPredicates(Block& block);

// Turns the copies of each Vectorize loop into vector moves, where the elements are consecutive and aligned. Where they
// are a few apart it writes out the lanes, so that joinNeighbours can interleave them with those of other loops.
void vectorize(Block& block, IndexContext& context);

// Puts a barrier between any two accesses to a shared buffer of which one is a write, from one iteration of a loop to
// the next too.
void placeBarriers(Block& block);

// Gives neighbouring statements under the same condition one test.
void mergePredicates(Block& block);

// Turns single loads, or stores, that stand together into vector moves, where their elements are neighbours in memory.
void joinNeighbours(Block& block, Kernel& kernel);

// Int32 if every index of the kernel fits in it, as a guard then keeps it; otherwise Int64.
DataType chooseIndexType(const Kernel& kernel);

}  // namespace tsfuser::lower
