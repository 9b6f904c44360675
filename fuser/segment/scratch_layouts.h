#pragma once

#include "fuser/segment/library_use.h"
#include "fuser/segment/loop_nest.h"
#include "fuser/segment/recomputation.h"

namespace tsfuser::segment {

// Reorders the elements of scratch buffers, so that neighbouring threads take neighbouring addresses.
//
// A model may keep the 5 components of each channel together, while its kernels give each channel a thread. If most of
// a buffer's traffic has such a stride, each run of [channels, 5] is stored as [5, channels] instead. Buffers that a
// library step uses keep their layouts.
LoopNests chooseScratchLayouts(LoopNests nests, const std::vector<LibraryUse>& library_uses);

// The strides of a scratch buffer for `tensor`, or none for row-major ones. The innermost axis of the tensor's sources
// stays innermost, as the channels of an image may be, if all its readers stream it. It does so for a stencil too,
// which has too many loads to transpose them all.
Indices scratchStrides(const TensorView& tensor, const WorkEstimate& work, const Readers& readers);

}  // namespace tsfuser::segment
