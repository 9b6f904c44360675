#pragma once

// The numbers that the schedulers are tuned with, and why. They were measured on an H100 with bench/sweep.py and
// bench/compare.py. None of them decides a result, only how fast it comes.

#include <cstdint>

namespace tsfuser::schedule {

// ---- The memory system

// A cache line, which a warp should cover whole.
constexpr int64_t kLineBytes = 128;
// The narrowest load or store that wastes no instruction.
constexpr int64_t kWordBytes = 4;
// An access with less than this share of the largest one's bytes is served by the caches, and sets no vector width.
constexpr double kMinorAccessShare = 1.0 / 4;
// Neighbours that are at most this many elements apart still fill whole vectors between them.
constexpr int64_t kMostInterleaved = 4;

// ---- The length of a thread's code

// With fewer points than this for each multiprocessor, a kernel ends before it reaches the speed of memory. Its time
// is then that of one thread, so threads should be many and short.
constexpr int64_t kSmallPointsPerMultiprocessor = 4096;
constexpr int64_t kMostThreadInstructionsIfSmall = 256;
// Unrolling stops here, as the CUDA compiler would take minutes. A reduction may go to twice as many.
constexpr int64_t kMostThreadInstructions = 4096;
// A thread issues the loads of all its points first, and more than this would leave it no registers to work with.
constexpr int64_t kMostLoadedBytes = 512;

namespace pointwise {

constexpr int64_t kThreads = 128;
// With 2,048 threads on a multiprocessor, this many bytes of loads in each hide the latency of memory. A thread takes
// at most kMostUnroll vectors to get there.
constexpr int64_t kBytesInFlight = 32;
constexpr int64_t kMostUnroll = 8;
// A thread that stores a short row of this many bytes has enough in flight with that one row.
constexpr int64_t kSufficientRowBytes = 12;
// A stride of up to this many elements is a short row, such as a quaternion, that one thread moves whole.
constexpr int64_t kLongestShortRow = 64;

// A tile of several rows must save this share of the loads and arithmetic to be worth its extra indexing. One that cuts
// through sectors stores more slowly, and must save more, unless its rows are wide.
constexpr double kLeastTileSaving = 0.1;
constexpr double kLeastRaggedTileSaving = 0.5;
constexpr int64_t kWideColumns = 1024;
// A tile has at least this many rows to share among, and as many vectors in a row as half a warp has threads.
constexpr int64_t kLeastTileRows = 4;
constexpr int64_t kLeastColumnVectors = 16;
// The most threads that the last tile of a row may leave idle, as a share of those that work.
constexpr double kMostIdleShare = 0.1;

}  // namespace pointwise

namespace transpose {

constexpr int64_t kThreads = 256;
// With a shorter side the caches do as well, unless it is the side across and the kernel is too large for them.
constexpr int64_t kLeastSide = 16;
// An access with less than this share of the bytes of the main one is not worth a tile.
constexpr double kLeastCrossingShare = 1.0 / 32;
constexpr int64_t kTileSide = 64;
// A thread takes many points of a tile, so a kernel whose code or loads do not allow even this many is not tiled.
constexpr int64_t kLeastPointsPerThread = 4;
// Several blocks must fit a multiprocessor. Every GPU has this much for a block, with room for the tiles' padding.
constexpr int64_t kMostSharedBytes = int64_t{48} * 1024;
// From this length of the side across, tiles whose stores are not aligned gain by loading whole cache lines.
constexpr int64_t kLongSideAcross = 1024;
// Narrow tiles share sectors with their neighbours across. Past this length of row, those would have left the cache.
constexpr int64_t kLongestCachedRowBytes = int64_t{256} * 1024;

}  // namespace transpose

namespace reduction {

// The usual block, and the largest that holds a row: with more threads each would have too few registers.
constexpr int64_t kBlock = 256;
constexpr int64_t kLargestBlock = 512;
constexpr int64_t kMostVectorWidth = 8;
// A reduction runs fewer threads than a pointwise kernel, so each has more loads in flight, in at most so many steps.
constexpr int64_t kBytesInFlight = 64;
constexpr int64_t kMostUnroll = 16;
// A thread that walks a row holds nothing else, so it has those bytes in flight even in single 16-bit elements.
constexpr int64_t kMostUnrollInSteps = 32;
// The most short rows that one thread takes, to have enough in flight.
constexpr int64_t kMostRowsPerThread = 8;
// Where no vector is aligned, the elements that a thread takes from a short row.
constexpr int64_t kUnalignedElementsPerThread = 6;

// Elements of a row that a thread holds across a reduction: for preference, and at most.
constexpr int64_t kHeldElements = 32;
constexpr int64_t kMostHeldElements = 64;
// In a cluster, up to this many still let the registers hold two blocks, so that one loads while the other waits.
constexpr int64_t kMostElementsInTwoBlocks = 104;
// With running sums for each column, a thread has room for one or two vectors.
constexpr int64_t kColumnElements = 8;

// The registers that a thread needs beside the elements that it holds.
constexpr int64_t kWorkingRegisters = 24;
// Above this many, so few blocks fit that holding the narrower loads, and computing from them again, is faster.
constexpr int64_t kComfortableRegisters = 72;
// What each thread of the largest block can have of a multiprocessor's 65,536. Any more would spill.
constexpr int64_t kMostRegisters = 128;
// Half of those may be the totals of reductions.
constexpr int64_t kMostAccumulatorBytes = kMostRegisters / 2 * 4;
// From this many bytes of totals for each row, one warp takes a whole row. This is an estimate, and has not been
// measured.
constexpr int64_t kManyTotalBytes = 32;
// Each total passes through shared memory: once for each thread of a block, and once for each block of a cluster and
// each lane of a warp.
constexpr int64_t kSharedCopiesOfTotal = kLargestBlock + 256;

// From this length, a row of 16-bit floats that starts anywhere is worth masking so that its stores are aligned.
constexpr int64_t kLeastAlignedRow = 8192;

// An outer reduction whose threads each have this many bytes of totals takes one of the largest blocks for each
// multiprocessor. More would not fit the registers, and would leave the last block more results to add up.
constexpr int64_t kManyLaneTotalBytes = 64;

// How far ahead long rows are prefetched. From four times as much, they leave the L2 cache before they are loaded.
constexpr int64_t kPrefetchedBytesPerMultiprocessor = int64_t{16} * 1024;

// Row lengths that change fall into classes by powers of two, each a variant. These are the shortest classes.
constexpr int64_t kVeryShortRow = 8;
constexpr int64_t kShortRow = 32;
// Up to this length, a row whose length changes is not worth another variant for its alignment.
constexpr int64_t kLongestUnvectorizedRow = 128;
// An outer reduction over at most this many rows takes them in one step.
constexpr int64_t kLongestOuterStep = 64;
// The threads across the rows of a small outer reduction, which leaves most of a block to share the long axis.
constexpr int64_t kFewAcross = 8;
// Reading rows again is quick in a kernel with no more points than this, however few blocks it has.
constexpr int64_t kFewPoints = int64_t{1} << 17;

}  // namespace reduction

// These are estimates, and have not been measured.
namespace ragged {

// The usual block, and the largest, in which threads share a run.
constexpr int64_t kBlock = 128;
constexpr int64_t kLargestBlock = 256;
// CUDA's limit on a block's third dimension.
constexpr int64_t kMostRunsPerBlock = 64;
// Each lane of a vector has totals of its own, and together they may take this many bytes.
constexpr int64_t kMostVectorWidth = 4;
constexpr int64_t kMostVectorTotalBytes = 64;
// One thread walks a run that is sure to be no longer than this. Any other is shared by at least so many.
constexpr int64_t kLongestLoneRun = 128;
constexpr int64_t kThreadsPerLongRun = 8;
// More threads share a run until one in kBusyShare of the device's has work, while each takes kLeastSteps steps.
constexpr int64_t kBusyShare = 2;
constexpr int64_t kLeastSteps = 8;

}  // namespace ragged

// These are estimates too.
namespace scanning {

// The usual blocks, and the most threads that share a row. Those of an outer row each read the totals of all the
// others.
constexpr int64_t kInnerBlock = 128;
constexpr int64_t kOuterBlock = 256;
constexpr int64_t kLargestBlock = 512;
constexpr int64_t kMostThreadsPerOuterRow = 32;
// More threads share a row until one in kBusyShare of the device's has work.
constexpr int64_t kBusyShare = 4;
// The elements of one thread at each step, and those that it takes in a run. Each run costs a round of shuffles, so it
// has several elements even where no vector is aligned.
constexpr int64_t kMostPoints = 16;
constexpr int64_t kShortestRun = 4;
constexpr int64_t kLongestRun = 8;
// Outer rows go by vectors if there are this many for each multiprocessor.
constexpr int64_t kRowsForVectors = 128;
constexpr int64_t kMostOuterWidth = 4;
// With the widest outer block, carries of this size take 32 KiB of shared memory.
constexpr int64_t kMostCarryBytes = 32;
// The size classes of a length that changes.
constexpr int64_t kShortRow = 128;
constexpr int64_t kLongRow = 2048;
constexpr int64_t kClassGrowth = 4;

}  // namespace scanning

}  // namespace tsfuser::schedule
