#pragma once

#include <set>

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

using ParallelTypes = std::set<ParallelType>;

// A register buffer of partial results, to be combined element by element.
struct Partials {
  Buffer* buffer = nullptr;
  Op op = Op::Add;
};

// Combines partial results across threads and blocks. The order is fixed, so the bits are the same on every run.
class AllReducer {
 public:
  // `across_blocks` are the dimensions of the grid that any reduction of the kernel crosses. Where they fit in a
  // cluster, the kernel is given one.
  AllReducer(Kernel& kernel, IndexContext& context, const ParallelTypes& across_blocks, const DeviceProperties& device);

  // Appends the statements after which every thread holds the totals over `across`. Across a grid, only the last block
  // to arrive does: the condition for that is returned, and otherwise 1. `iteration` counts the `iterations` of the
  // enclosing serial loops.
  Index combine(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                const Index& iteration, const Index& iterations);

  // Adds what the whole kernel needs once.
  void finish(Block& block) const;

 private:
  // The number of a thread or a block among `count` of them, counted over several launch dimensions.
  struct FlatIndex {
    Index index = 0;
    Index count = 1;
    void extend(const Index& inner, const Index& extent);
  };
  // `peer` numbers a thread among those that reduce to one result, and `group` numbers that result within the block.
  struct Threads {
    FlatIndex peer;
    FlatIndex group;
  };

  // The threads that still differ once each warp has combined its own. Only leaders need pass their values on.
  struct Warps : Threads {
    Index is_leader = 1;
  };
  using Source = std::function<Element(size_t partial, const Index& place, const Index& element)>;

  Threads threadsAcross(const ParallelTypes& across) const;
  Warps combineInWarps(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across);
  void combineInBlock(Block& block, const std::vector<Partials>& partials, const Warps& warps);
  void combineInCluster(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                        const Threads& threads, const Index& iteration);
  // `then` gives what the last block does after each of its threads has combined the results of some blocks.
  Index combineInGrid(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                      const Threads& threads, FlatIndex segment, const std::function<void(Block&)>& then);

  // A thread with many totals would read each of them from every warp and every block. In the spread form, which is in
  // spread_totals.cpp, it combines just one element of each buffer, and gets the others at the end.
  bool isWorthSpreading(const std::vector<Partials>& partials, const ParallelTypes& across, const Warps& warps) const;
  Index combineSpread(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                      const Warps& warps, const FlatIndex& iteration);

  // Passes `from` through shared memory, and has each reader combine the values of all the writers' peers in `to`. The
  // two may divide the block's totals differently between the elements of a buffer and the groups.
  void exchange(Block& block, const std::vector<Partials>& from, const Warps& writers, const std::vector<Partials>& to,
                const FlatIndex& readers, const Index& is_reader = 1);
  void forEachElement(Block& block, const Partials& partials, const std::function<Block(const Index&)>& make);
  // Replaces each element of `partials` with the combination of what `source` gives for every place below `count`.
  // Given `is_there`, only the places where that holds count, and it must not hold past `count`.
  void gather(Block& block, const std::vector<Partials>& partials, const Index& count, const Source& source,
              const std::function<Index(const Index& place)>& is_there = nullptr);
  std::string freshName(const Buffer& buffer, const char* role);

  Kernel& kernel_;
  IndexContext& context_;
  bool has_cluster_ = false;
  int names_ = 0;
  std::vector<Buffer*> mailboxes_;
  Buffer* tickets_ = nullptr;
};

}  // namespace tsfuser::lower
