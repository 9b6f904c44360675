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

  Threads threadsAcross(const ParallelTypes& across) const;
  void combineInBlock(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across);
  void combineInCluster(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                        const Index& iteration);
  Index combineInGrid(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                      FlatIndex segment);

  void forEachElement(Block& block, const Partials& partials, const std::function<Block(const Index&)>& make);
  // Replaces each element of `partials` with the combination of `source(place, element)` for every place below `count`.
  // Given `is_there`, only the places where that holds count, and it must not hold past `count`.
  void gather(Block& block, const Partials& partials, const Index& count,
              const std::function<Element(const Index& place, const Index& element)>& source,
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
