#pragma once

#include <map>

#include "fuser/ir/fusion.h"

namespace tsfuser::lower {

// The tensors that are computed in one loop. With no children, it is one tensor that has no more loops.
struct Nest {
  Tensors members;
  std::vector<Nest> children;
};

struct LoopNests {
  std::vector<Nest> outermost;
  // For a producer and its consumer, how many leading loops they are in together, if any.
  std::map<std::pair<const TensorView*, const TensorView*>, int> shared;

  int sharedLoops(const TensorView* producer, const TensorView* consumer) const;
};

// Arranges the computed tensors in loops, as their computeAt positions ask. Every tensor comes after its operands,
// and a write to an input after the reads of it.
// Within that order, work is put off until the last reduction that does not need it is done, loads come first and
// stores last. Throws UserError where a loop would have to hold both a reduction and a use of its result.
LoopNests nestLoops(const Tensors& computed);

// The position of the outermost reduced loop, or the number of loops if there is none.
int firstReducedLoop(const TensorView& tensor);

}  // namespace tsfuser::lower
