#pragma once

#include "fuser/device_properties.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// Gives each nest the axes that make its addresses simple and its choices few.
//
// An axis whose digits go separate ways, as in a reshape, is split. A short axis that is stacked, crossed or normalised
// is unrolled, and so are the parts of a cat of a few equal ones. A large nest that still chooses among parts becomes
// a nest for each part.
LoopNests shapeNests(LoopNests nests, const DeviceProperties& device);

}  // namespace tsfuser::segment
