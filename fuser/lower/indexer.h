#pragma once

// All index arithmetic of a kernel comes from here. Position undoes a tensor's splits and merges, to turn the values of
// its loop variables into coordinates. ProducerPosition applies those of an operand, to find the element that is read.

#include "fuser/lower/loop_map.h"

namespace tsfuser::lower {

// One iteration of a tensor's loops.
class Position {
 public:
  Position(const LoopMap& map, const TensorView& tensor, Indices loop_values)
      : map_(map), tensor_(tensor), loop_values_(std::move(loop_values)) {}

  const TensorView& tensor() const { return tensor_; }

  // How far along any axis of the tensor this iteration is. It may be past the end.
  Index along(const IterDomain* axis) const;
  // The same, but 0 along a broadcast.
  Indices coordinates(const Domain& axes) const;

  // The predicate that no axis for which `matters` is past its end.
  Index inRange(const std::function<bool(const IterDomain*)>& matters) const;
  // The predicate that every promoted broadcast axis is at 0. Later steps along one would only repeat the same element.
  Index atFirstCopy() const;

 private:
  const LoopMap& map_;
  const TensorView& tensor_;
  Indices loop_values_;
  mutable std::vector<std::pair<const IterDomain*, Index>> known_;
};

// The value of each axis of `producer` at the element that `consumer` reads. Unless it is read aligned, `coordinates`
// are its logical coordinates.
class ProducerPosition {
 public:
  ProducerPosition(const LoopMap& map, const TensorView& producer, const Position& consumer, Indices coordinates = {});

  Index along(const IterDomain* axis) const;

 private:
  const LoopMap& map_;
  const TensorView& producer_;
  const Position& consumer_;
  Indices coordinates_;
  AxisMap same_;
};

}  // namespace tsfuser::lower
