#pragma once

#include "fuser/device_properties.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/loop_nest.h"
#include "fuser/segment/step.h"

namespace tsfuser::segment {

// Puts each nest into the first kernel that will have it, among those that can see the results it needs, or else into
// a new one. A write to an input comes no earlier than the loads of that input that have been placed.
// The library steps keep their order, and each follows the nests that it needs.
// `reasons` says why each buffer was materialized, for the explanation of a kernel that waits for one.
Steps placeInKernels(const LoopNests& nests, const std::vector<LibraryUse>& library_uses, Buffers& buffers,
                     const std::unordered_map<const GlobalBuffer*, std::string>& reasons,
                     const DeviceProperties& device);

}  // namespace tsfuser::segment
