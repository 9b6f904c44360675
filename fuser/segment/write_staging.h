#pragma once

#include "fuser/device_properties.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/step.h"

namespace tsfuser::segment {

// Delays each write to an input that a load of that input might come after. Its kernel stores the values in scratch
// memory instead, and kernels after all the others copy them to the input.
Steps stageUnsafeWrites(Steps steps, Buffers& buffers, const DeviceProperties& device);

}  // namespace tsfuser::segment
