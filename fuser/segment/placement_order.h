#pragma once

#include "fuser/device_properties.h"
#include "fuser/segment/library_use.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// The nests to place before each library step, and last those after them all. A nest waits for the first step that
// needs it, so that its buffer lives no longer than in the program. But a large scatter or reduction goes with the
// first nest that walks the same data, as it can then share that nest's kernel. And no nest comes between small
// products that need nothing of one another, as those then share a launch.
//
// Within each list, those that others need go first, each as early as it can. Then come the results, and last the
// writes to inputs, with those first whose targets the fewest other writes read. Among equals, a nest that fixes more
// about a kernel goes before those that can adapt to it.
std::vector<std::vector<const LoopNest*>> placementOrder(const LoopNests& nests, const std::vector<LibraryUse>& uses,
                                                         const DeviceProperties& device);

}  // namespace tsfuser::segment
