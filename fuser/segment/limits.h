#pragma once

// The segmenter's hard limits. What is stored for the sake of speed is the cost model's choice (fuser/cost); these
// numbers bound the size of the generated code, so that compile time and memory are linear in the program.

#include <cstddef>
#include <cstdint>

namespace tsfuser::segment {

// The CUDA compiler's time grows faster than a kernel's length. A loop nest takes on no more work once it has this many
// instructions, with each view counted as one. Unrolling and joining may bring a kernel to twice as many.
constexpr int64_t kMostNestInstructions = 6144;
constexpr int64_t kMostKernelInstructions = 2 * kMostNestInstructions;
// The values that joining may keep alive in a thread. It has registers for 1,020 bytes, and the CUDA compiler saves
// some by choosing its own order. The rest spills, and takes seconds to compile.
constexpr int64_t kMostLiveBytes = 1280;
// A buffer takes up to three parameters, with its size and its offset, and some GPUs allow a kernel only 512.
constexpr size_t kMostKernelBuffers = 160;

// How often the code of one tensor may be repeated: at how many coordinates in one loop nest, in how many loop nests,
// and in how many kernels that run one after another.
constexpr size_t kMostDemandsInNest = 256;
constexpr size_t kMostNestsComputing = 64;
constexpr size_t kMostLevelsComputing = 6;
// The terms of one short reduction that a loop nest writes out, over all the coordinates at which it needs the result.
// Each term has loads of its own, which the CUDA compiler tries to hold in registers all at once.
constexpr size_t kMostUnrolledTerms = 64;
// A tensor that is stored by components has code for each of them, and its demands repeat nothing. So such a nest is
// bounded only by its arithmetic, for all components together. Its views all fold away, and do not count.
constexpr int64_t kMostArithmeticForComponents = 4 * kMostNestInstructions;
// The rows of a sparse product share the elements of its operand. If there are more than this many, and they are
// products, each row multiplies the factors anew, as only those fit the registers.
constexpr int64_t kMostSharedProducts = 128;
// How many times over one loop nest may compute the same elements at shifted coordinates: a 3 x 3 stencil's worth.
constexpr size_t kMostOverlap = 9;
// A tensor that is this few expressions away from memory is repeated freely, as loading it would take nearly as long.
constexpr int64_t kTrivialExpressions = 8;

// The CUDA compiler's time grows exponentially with the divisions that an address nests.
constexpr int kMostNestedDivisions = 10;
// Splitting axes stops at this many, which leaves room for a reduction's among the 63 that a kernel can have.
constexpr size_t kMostSplitAxes = 24;

// An axis of at most this many points is short: one thread can take all of it.
constexpr int64_t kShortAxis = 16;
// The most points that unrolling gives one thread, whose values must fit its registers.
constexpr int64_t kMostUnrolled = 64;
// The most loads that it gives one thread. They are all issued first, so each takes a register.
constexpr int64_t kMostUnrolledLoads = 320;
// A nest that is sure to have at most this many points leaves most of the device idle, and takes as long as one thread
// does. Unrolling may bring it to this many instructions, or to half as many again as it has.
constexpr int64_t kFewPoints = int64_t{1} << 14;
constexpr int64_t kMostUnrolledIfFew = 256;
// The points in a scatter, whose inner axis must stay spread over threads for its atomics to coalesce, and in a
// reduction, where each point has totals of its own.
constexpr int64_t kMostUnrolledIfShared = 4;
// A thread takes one element of each part of a cat if the parts are equal, and at most this many.
constexpr int64_t kMostUnrolledParts = 4;

// Below this many points a kernel takes less time than its launch, so unrelated loop nests share one.
constexpr int64_t kSmallKernelPoints = int64_t{1} << 19;
// The first threads of such a kernel do those nests in turn, and with more instructions than this they take longer than
// a launch.
constexpr int64_t kMostInstructionsInTurn = 3072;
// A reduction over this many points is worth a second kernel, if that lets the first read whole cache lines.
constexpr int64_t kLeastStagedPoints = 4 * kSmallKernelPoints;
// A loop nest tries to join this many kernels that read what it reads, and as many others.
constexpr size_t kMostJoinCandidates = 16;

}  // namespace tsfuser::segment
