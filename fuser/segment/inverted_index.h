#pragma once

#include "fuser/segment/buffers.h"
#include "fuser/segment/library_use.h"
#include "fuser/segment/scatter.h"

namespace tsfuser::segment {

// The updates of a scatter, sorted by their keys. It serves every scatter that has the same keys.
class InvertedIndex {
 public:
  // A key with many updates is cut into chunks of this many, each a row with threads of its own.
  static constexpr int64_t kChunk = 64;

  // Whether a counting sort suits the keys of `scatter`.
  static bool canBeCounted(const Scatter& scatter);

  // If it is `stable`, the updates of one key keep their order.
  InvertedIndex(const Scatter& scatter, bool stable, Buffers& buffers);

  // The nests that store the operands of the sort. `scatter` is the one that the index was made for.
  LoopNests sortOperands(const Scatter& scatter) const;
  LibraryUse sort() const;

  // A nest with ragged rows that does what `scatter` does. Each row sums some updates of one key, and adds its total to
  // the target. With `whole_keys` a row has all the updates of its key, so that no two rows meet.
  LoopNest sumRows(const Scatter& scatter, bool whole_keys) const;

 private:
  // A run of the sorted updates that all have one key.
  struct Row {
    Index key;
    Index begin;
    const KernelNode* length;
  };

  // The position among the sorted updates of the first one with `key`.
  Index startOf(KernelGraph& graph, const Index& key) const;
  Row wholeKey(KernelGraph& graph, const Index& key) const;
  Row chunk(KernelGraph& graph, const Index& number) const;

  Index update_count_;
  Index key_count_;
  const GlobalBuffer* keys_;
  const GlobalBuffer* bounds_;  // from 0 to the number of keys, or null for a counting sort
  const GlobalBuffer* sorted_keys_;
  const GlobalBuffer* order_;   // the position that each sorted update has in the scatter
  const GlobalBuffer* starts_;  // for each bound
};

}  // namespace tsfuser::segment
