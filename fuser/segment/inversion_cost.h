#pragma once

#include "fuser/device_properties.h"
#include "fuser/segment/scatter.h"

namespace tsfuser::segment {

using Scatters = std::vector<const Scatter*>;

// Of `scatters`, which all have the same keys, those that the cost model finds faster over an inverted index than with
// an atomic for each update. The scatters into one target are taken or left together, and all that are taken pay for
// one sort. `nests` are all those of the Fusion.
Scatters worthInverting(const Scatters& scatters, const LoopNests& nests, const DeviceProperties& device);

}  // namespace tsfuser::segment
