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

// Where each thread stores a short row, and a block's rows follow one another in memory, passes them through shared
// memory, so that a warp stores neighbouring elements.
void stageShortRows(Kernel& kernel, IndexContext& context);

// Turns single loads, or stores, that stand together into vector moves, where their elements are neighbours in memory.
void joinNeighbours(Block& block, Kernel& kernel);

// Only the last steps of an unrolled loop can pass the end of an axis. This words each test so that the CUDA compiler,
// which does not know the bounds of the launch, drops it from the other steps.
void waivePredicates(Block& block);

// Int32 if every index of the kernel fits in it, as a guard then keeps it; otherwise Int64.
DataType chooseIndexType(const Kernel& kernel);

// That `condition` holds for each value of `lane` below `lanes`.
Index holdsInAllLanes(const Index& condition, const Index& lane, int64_t lanes);

}  // namespace tsfuser::lower
