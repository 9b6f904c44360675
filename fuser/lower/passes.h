#pragma once

// The passes over a lowered kernel, in the order that they run.

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

// Moves each test, and each look-up, out of the loops that it does not depend on.
void hoistPredicates(Block& block);

// Turns the copies of each Vectorize loop into vector moves, where the elements are consecutive and aligned.
void vectorize(Block& block, IndexContext& context);

// Gives neighbouring statements under the same condition one test.
void mergePredicates(Block& block);

// Puts a barrier between any two accesses to a shared buffer of which one is a write, from one iteration of a loop to
// the next too.
void placeBarriers(Block& block);

// Int32 if every index of the kernel fits in it, as a guard then keeps it; otherwise Int64.
DataType chooseIndexType(const Kernel& kernel);

}  // namespace tsfuser::lower
