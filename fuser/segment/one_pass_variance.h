#pragma once

#include "fuser/device_properties.h"
#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

// A variance takes its squares about the mean, so it reads a row that is not held twice. This rewrites each such
// variance of Floats to take its two sums at once, about the row's first element and in Double.
//
// No element is further from the mean than the deviation times the root of the length. So moving the centre afterwards
// cancels at most as many bits as the length has, and a Double has 29 to spare.
void takeVariancesInOnePass(Fusion& fusion, const DeviceProperties& device);

}  // namespace tsfuser::segment
