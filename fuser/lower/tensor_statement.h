#pragma once

#include "fuser/lower/all_reduce.h"
#include "fuser/lower/storage.h"

namespace tsfuser::lower {

// Writes what one iteration of one tensor does, under its predicate. Tensors are to be written in the kernel's order.
class TensorStatements {
 public:
  TensorStatements(const LoopMap& map, const Storage& storage, IndexContext& context, Kernel& kernel)
      : map_(map), storage_(storage), context_(context), kernel_(kernel) {}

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
  // The blocks that hold a value made from a reduction across the grid.
  struct Holders {
    Index is_last = 1;
    ParallelTypes across;
  };

  const Holders& inheritHolders(const TensorView& tensor);
  Mapped applyMap(Block& block, const Position& position, size_t first_lookup);
  Index inRange(const Position& position) const;
  Index isOnlyWriter(const Position& position);
  Index predicate(const Position& position, const Statement& action);

  const LoopMap& map_;
  const Storage& storage_;
  IndexContext& context_;
  Kernel& kernel_;
  std::unordered_map<const TensorView*, Holders> holders_;
  Indices tickets_;
};

}  // namespace tsfuser::lower
