#pragma once

#include "fuser/lower/indexer.h"

namespace tsfuser::lower {

// The buffer that holds each tensor, and the element of it that an iteration writes or reads.
//
// A buffer in registers has an allocation axis for each loop inside its computeAt position that a thread runs through.
// One in shared memory also has those that are bound to threads. Broadcast and reduced axes take no room.
class BufferMap {
 public:
  // With `sizes_are_known`, a register buffer whose size is symbolic is fixed at the size that it has now.
  BufferMap(const Fusion& fusion, const Tensors& computed, const LoopMap& map, bool sizes_are_known, Kernel& kernel);

  Buffer* bufferOf(const TensorView* tensor) const { return tensors_.at(tensor).buffer; }

  Element written(const Position& position) const;
  // The element of `producer` that `consumer` reads aligned, or else at `coordinates`. Throws UserError if it belongs
  // to a thread or block other than the reader's.
  Element read(const TensorView& producer, const Position& consumer) const;
  Element read(const TensorView& producer, const Position& consumer, const Indices& coordinates) const;

  // The extents of `axes` of `tensor`, as constants that fit in a thread's memory.
  Indices registerExtents(const TensorView& tensor, const Domain& axes) const;

 private:
  struct TensorBuffer {
    Buffer* buffer = nullptr;
    Domain axes;
    Indices extents;
    bool is_padded = false;
  };

  void addGlobal(const TensorView& tensor, Parameter parameter);
  void allocate(const TensorView& tensor, const Tensors& computed);
  Element elementAt(const TensorView& tensor, const std::function<Index(const IterDomain*)>& along) const;
  Element readComputed(const TensorView& producer, const Position& consumer, const ProducerPosition& position) const;

  const LoopMap& map_;
  bool sizes_are_known_;
  Kernel& kernel_;
  std::unordered_map<const TensorView*, TensorBuffer> tensors_;
};

}  // namespace tsfuser::lower
