#pragma once

#include "fuser/lower/all_reduce.h"
#include "fuser/lower/buffer_map.h"

namespace tsfuser::lower {

// Writes what one iteration of one tensor does, under its predicate. Tensors are to be written in the kernel's order.
class TensorStatements {
 public:
  TensorStatements(const LoopMap& map, const BufferMap& buffers, IndexContext& context, Kernel& kernel)
      : map_(map), buffers_(buffers), context_(context), kernel_(kernel) {}

  // For any expression but a reduction.
  Block compute(const Position& position);
  // One step of a reduction, and the store of its result.
  Block accumulate(const Position& position, const Element& total);
  Block finish(const Position& position, const Element& total);

  // The reduction `tensor` is now combined `across`, and is right in the blocks where `is_last` holds.
  void noteCombined(const TensorView& tensor, const ParallelTypes& across, const Index& is_last);
  // A serial loop ends the life of the tickets that were taken in it.
  size_t ticketsInScope() const { return tickets_.size(); }
  void leaveScope(size_t tickets) { tickets_.resize(tickets); }

 private:
  // A reduction across the grid leaves its result in only one block, the last to arrive. These are the blocks that hold
  // a value made from such a result: those where `is_last` holds, among the blocks along `across`.
  struct Holders {
    Index is_last = 1;
    ParallelTypes across;
  };

  // Gives `tensor` the holders of its operands. Throws UserError if the schedule needs it in other blocks too.
  const Holders& inheritHolders(const TensorView& tensor);
  // Where the tensor's IndexMap sends this iteration. Its operands from `first_lookup` on are index tensors, whose
  // look-ups are appended to `block`.
  Mapped applyMap(Block& block, const Position& position, size_t first_lookup);
  // The variable that stands for `source`, an index below `extent`, in all the statements that look it up.
  Index variableFor(const Element& source, const Index& extent);
  Index inRange(const Position& position) const;
  // Threads and blocks that the tensor is not spread over all have the same value. This picks the one that stores it.
  Index isOnlyWriter(const Position& position);
  Index predicate(const Position& position, const Uses& uses);
  // Appends `action`, to run where both its own predicate and `also` hold.
  void appendPredicated(Block& block, const Position& position, Statement action, const Index& also = 1);

  const LoopMap& map_;
  const BufferMap& buffers_;
  IndexContext& context_;
  Kernel& kernel_;
  std::unordered_map<const TensorView*, Holders> holders_;
  std::unordered_map<const Buffer*, std::unordered_map<Index, Indices>> lookups_;  // by their source
  Indices tickets_;
};

}  // namespace tsfuser::lower
