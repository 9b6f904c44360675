#pragma once

// Neighbouring points of a stencil load mostly the same elements. The caches serve those loads, but their instructions
// take longer than the memory traffic. A thread that takes a tile of neighbours loads each element once.

#include "fuser/device_properties.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// Tiles the large stencils among `nests`. One whose threads run along channels with weights of their own gets a nest
// before it, which copies the weights so that those of neighbouring channels are neighbours.
LoopNests tileStencils(LoopNests nests, Buffers& buffers, const DeviceProperties& device);

}  // namespace tsfuser::segment
