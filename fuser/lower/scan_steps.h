#pragma once

// In a scheduled Fusion, a scan is an elementwise expression whose `call` is a Scan. Its loops end with
//
//     threads, steps | tiles, run [, rows]
//
// where the bar is its computeAt position, and no operand is computed further in. Each element of a row is at
// ((step * tiles + tile) * threads + thread) * run + its place in the run. A thread carries the total of the earlier
// steps along, and the order in which values are combined is fixed.

#include "fuser/lower/buffer_map.h"

namespace tsfuser::lower {

// Whether `tensor` is a scan whose steps are loop number `depth`.
bool stepsAt(const TensorView& tensor, int depth);
// Whether loop number `depth` of `members` must run from its end.
bool walksBackwards(const Tensors& members, int depth);

class ScanSteps {
 public:
  ScanSteps(const TensorView& tensor, const LoopMap& map, const BufferMap& buffers, Kernel& kernel);

  // Declares the carry, before the loop of steps.
  void start(Block& block);
  // One step. `outer` has the values of the loops up to that of the steps.
  Block step(const Indices& outer);

 private:
  // What a stretch of a row amounts to: one number, or the factor and the term of a recurrence.
  using Total = std::vector<Element>;
  using Totals = std::vector<Buffer*>;  // several of those, with a buffer for each part
  using Body = std::function<void(Block&, const Index&)>;

  Buffer* declare(Block& block, const char* role, DataType dtype, int64_t size);
  Totals declareTotals(Block& block, const char* role, int64_t size);
  // An unrolled loop, in the direction of the scan.
  void repeat(Block& block, int64_t extent, const Body& body) const;
  Total identity() const;
  // `target` may be either operand.
  void combine(Block& block, const Total& target, const Total& earlier, const Total& later);
  // Combines `total` with each element of one run, and with `keeps_prefixes` gives the scan's results there.
  void walkRun(Block& block, const Total& total, const Index& tile, const Index& row, bool keeps_prefixes);
  // Turns the `total` of each lane into that of its warp, and has `before` cover the lanes before it.
  void scanLanes(Block& block, const Total& total, const Total& before);
  // Puts the totals of each warp into shared memory, and waits for the others'.
  Totals publish(Block& block, const Totals& totals);
  Index sharedSlot(const Index& run, const Index& peer) const;

  const TensorView& tensor_;
  const LoopMap& map_;
  const BufferMap& buffers_;
  Kernel& kernel_;
  int64_t tiles_ = 1;
  int64_t run_ = 1;
  int64_t rows_ = 1;
  int64_t lanes_ = 1;  // the threads of a row that combine by shuffles, which are called a warp here
  int64_t peers_ = 1;  // the warps of a row
  Index thread_;       // along the row
  LaunchDimension across_rows_;
  Totals carry_;  // for each of the thread's rows
  Indices outer_;
  int names_ = 0;
};

}  // namespace tsfuser::lower
