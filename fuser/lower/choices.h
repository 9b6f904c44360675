#pragma once

#include "fuser/index/index.h"

namespace tsfuser {
class TensorView;
}  // namespace tsfuser

namespace tsfuser::lower {

// What a scheduler tells the lowering, beside the schedule itself.
struct Choices {
  bool stages_short_rows = false;
  bool may_rotate_stores = true;
  bool starts_early = true;      // whether the kernel may be launched while the one before it runs
  bool walks_backwards = false;  // whether serial loops start at their ends
  // How many blocks along x a kernel prefetches ahead, or 0. The blocks with one x load a row of at least `row_length`
  // consecutive elements from each buffer that they stream.
  int64_t blocks_ahead = 0;
  Index row_length = 0;
  // An iota along its last axis, whose operand is the length of each row along that axis. Its serial loop ends there.
  const TensorView* ragged_coordinate = nullptr;
};

}  // namespace tsfuser::lower
