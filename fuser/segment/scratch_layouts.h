#pragma once

#include "fuser/segment/library_use.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// Reorders the elements of scratch buffers, so that neighbouring threads take neighbouring addresses.
//
// A model may keep the 5 components of each channel together, while its kernels give each channel a thread. If most of
// a buffer's traffic has such a stride, each run of [channels, 5] is stored as [5, channels] instead. Buffers that a
// library step uses keep their layouts.
LoopNests chooseScratchLayouts(LoopNests nests, const std::vector<LibraryUse>& library_uses);

}  // namespace tsfuser::segment
