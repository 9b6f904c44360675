#pragma once

// The passes over a lowered kernel, in the order that they run.

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

// Moves each predicate, and each look-up in an index tensor, out of the loops that it does not depend on.
void hoistPredicates(Block& block);

// Removes each look-up whose variable is already in scope. Accesses through one index then follow one another, so that
// they can share a test or a vector.
void dropRepeatedLookups(Block& block);

// Replaces each Vectorize loop that copies consecutive, aligned elements with vector copies. A loop whose elements are
// a few apart, or all get one value, is written out as single copies, so that joinNeighbours can combine them with
// those of other loops.
void vectorize(Block& block, IndexContext& context);

// Puts a barrier between any two accesses to a shared buffer of which one is a write, also when they are in different
// iterations of a loop.
void placeBarriers(Block& block);

// Joins consecutive Ifs that have the same predicate.
void mergePredicates(Block& block);

// In each run of loads, brings those with the same predicate together under one test, so that they can share vectors.
void groupLoads(Block& block);

// When each thread stores a short row, the stores of a warp are far apart. If a block's rows follow one another in
// memory, this passes them through shared memory, so that neighbouring threads store neighbouring elements.
void stageShortRows(Kernel& kernel, IndexContext& context);

// A warp that stores single elements from an unaligned address shares sectors with its neighbours. Where the values
// come from shared memory, this turns the threads of each step round, so that all warps but one store whole sectors.
void rotateStores(Kernel& kernel);

// Combines consecutive loads of single elements that are neighbours in memory into vector copies, and stores likewise.
void joinNeighbours(Block& block, Kernel& kernel);

// A kernel with few blocks on each multiprocessor leaves memory idle while they compute. This has each block prefetch
// the row of a later one.
void prefetchRow(Kernel& kernel, int64_t blocks_ahead, const Index& length);

// Only the last steps of an unrolled loop can run past the end of an axis. The CUDA compiler cannot tell, since it does
// not know the launch's dimensions. This rewrites each predicate so that the compiler drops it from the other steps.
void elidePredicates(Block& block);

// Int32 if every index of the kernel fits in it, and otherwise Int64. A guard keeps the answer true for other sizes.
DataType chooseIndexType(const Kernel& kernel);

// The predicate that `predicate` holds for each value of the variable `lane` below `lanes`.
Index holdsInAllLanes(const Index& predicate, const Index& lane, int64_t lanes);

}  // namespace tsfuser::lower
