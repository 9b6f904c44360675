#pragma once

// The one model of what work costs on a GPU. It answers "store this, or compute it again?" for the segmenter and for
// the choice of what forward saves. Costs are times, and their unit is the time in which memory moves one byte.

#include "fuser/ir/tensor_view.h"

namespace tsfuser::cost {

// An H100 moves 3 TB/s and issues about 25 T instructions/s. Other GPUs have nearly the same ratio.
constexpr double kInstruction = 0.125;
// A launch takes about 2.5 us, of the host's time or as a gap between kernels.
constexpr double kLaunch = 8e6;
// Taking a scratch buffer from the allocator and giving it back, in the host's time.
constexpr double kAllocation = kLaunch / 4;
// The instructions of a load that a cache serves, with its address and its predicate.
constexpr double kLoadInstructions = 4;
// Those of a term in a generated sum of products, which keeps no tiles of its factors: two loads and a multiply-add.
constexpr double kTermInstructions = 2 * kLoadInstructions + 1;
// The further instructions for each point that cost nothing, as a kernel waits for memory meanwhile.
constexpr double kHiddenInstructions = 16;
// For how many points of a broadcast a thread computes the operand once, in the tiles that the schedulers make.
constexpr double kBroadcastReuse = 8;
// Memory is written in sectors of this many bytes, however few of them change.
constexpr double kSectorBytes = 32;
// Atomic additions take this many times as long as stores, at best.
constexpr double kAtomicSlowdown = 1.25;
// They reach that speed only if they are spread over this many bytes, and so over all of the L2
// cache's banks. With fewer they slow down in proportion.
constexpr double kUncontendedBytes = 128 * 1024;
// They take up to this many times as long if neighbouring threads do not add to neighbouring addresses. No cache
// gathers them, as it does loads and stores.
constexpr double kUncoalescedAtomics = 5;
// A stable sort of a scatter's index takes 0.14 ms in many small launches, which is as many bytes as each
// multiprocessor could have moved meanwhile. In any sort, each update passes through memory several times.
constexpr double kSortPerMultiprocessor = 3.2e6;
constexpr double kSortedUpdate = 128;
// A counting sort takes two launches. But one block adds up its counts, and past this many is slower than that sort.
constexpr int64_t kMostCountedKeys = int64_t{1} << 15;
// A kernel that walks ragged rows waits for one load after another, and takes this many times its bytes or arithmetic.
constexpr double kRaggedSlowdown = 1.5;

// A reduction over at most this many elements, a constant, is written out as plain arithmetic.
constexpr int64_t kLongestUnrolledReduction = 16;

// The number of distinct elements of `tensor`, and their bytes, for the inputs at hand.
double elementCount(const TensorView& tensor);
double byteCount(const TensorView& tensor);

// The instructions that `expr` takes for one element of its output, given its operands' values.
double instructionsPerElement(const Expr& expr);

// Whether `tensor` is a reduction that threads work out together, and not one that is written out as arithmetic.
bool isLongReduction(const TensorView& tensor);
// Whether a kernel can work out any element of `tensor` in passing. It cannot for a long reduction, a scatter or a
// library step, which are therefore never worth computing again.
bool isRecomputable(const TensorView& tensor);

// A kernel does its arithmetic while it waits for memory, so it takes as long as the slower of the two.
double kernelCost(double bytes, double arithmetic);
// What is left of `instructions` in all, as a cost, once a kernel of `points` points has hidden what it can.
double exposedCost(double instructions, double points);

// Whether `saving` is worth the `price` of getting it, such as that of a launch. The saving is taken to grow in
// proportion to `points`, and the answer is guarded, so that a variant for small tensors is not kept for large ones.
bool isWorth(double saving, double price, const Index& points);

}  // namespace tsfuser::cost
