#pragma once

#include "fuser/ir/axis_map.h"
#include "fuser/lower/kernel.h"
#include "fuser/lower/loop_nest.h"

namespace tsfuser::lower {

// The extent and the parallel type that each axis has in the loop nest, which may differ from its own.
//
// When a tensor shares a loop with a consumer, and its axis there is a broadcast, the axis is *promoted*: it takes the
// extent of the consumer's axis, so that both tensors split and merge into loops of the same extents. An expanded axis
// of an output takes its full size too, since every element of it is stored.
class LoopMap {
 public:
  // Throws UserError where the members of a loop disagree about it.
  LoopMap(const Tensors& computed, const LoopNests& nests);

  const Index& extent(const IterDomain* axis) const { return facts_[axis->id()].extent; }
  // Of a loop axis: the type of the loop that it shares.
  ParallelType parallelType(const IterDomain* axis) const { return facts_[axis->id()].type; }
  // Whether the tensor's elements differ along it, or are stored apart.
  bool varies(const IterDomain* axis) const { return facts_[axis->id()].varies; }

  // The axes of `producer` that take the same values as those of `consumer`.
  AxisMap sameAxes(const TensorView& producer, const TensorView& consumer) const;

  // The largest extent that is bound to each type of blocks or threads.
  const LaunchDimensions& launchExtents() const { return launch_; }

 private:
  struct Facts {
    Index extent = 1;
    bool is_concrete = false;  // not a broadcast, or promoted
    bool varies = false;
    ParallelType type = ParallelType::Serial;
  };

  void promote(const Tensors& computed);
  void deriveExtents(const TensorView& tensor);
  void bindLoop(const Nest& nest, int depth);
  void checkBindings(const TensorView& tensor) const;

  const LoopNests& nests_;
  std::vector<Facts> facts_;     // by axis id
  std::vector<bool> is_shared_;  // whether a shared loop is made from the axis
  LaunchDimensions launch_;
};

}  // namespace tsfuser::lower
