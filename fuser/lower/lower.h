#pragma once

#include "fuser/lower/choices.h"
#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

struct LowerOptions {
  DeviceProperties device;
  LaunchDimensions given = {};
  bool sizes_are_known = true;  // false if the hints are only examples
  Choices choices = {};
};

// The kernel that computes `fusion` as it is scheduled. Throws UserError, naming the tensor and the axis, for an
// illegal schedule.
Kernel lowerFusion(const Fusion& fusion, const LowerOptions& options);

}  // namespace tsfuser::lower
