#pragma once

#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

struct LowerOptions {
  DeviceProperties device;
  LaunchDimensions given;
  bool sizes_are_known = true;  // false if the hints are only examples
  bool stages_short_rows = false;
  // An iota along its last axis, whose operand is the length of each row along that axis. Its serial loop ends there.
  const TensorView* ragged_coordinate = nullptr;
  bool may_rotate_stores = true;
};

// The kernel that computes `fusion` as it is scheduled. Throws UserError, naming the tensor and the axis, for an
// illegal schedule.
Kernel lowerFusion(const Fusion& fusion, const LowerOptions& options);

}  // namespace tsfuser::lower
