#pragma once

#include "fuser/lower/buffer_map.h"
#include "fuser/lower/lower.h"

namespace tsfuser::lower {

// Writes the loops, allocations and predicated statements that compute the tensors of `nests`.
//
// Loops may run past the end of an axis. Every access to global memory and every step of a reduction has a predicate
// that keeps it within the axis. Other work in registers has none, as its results past the end are never used. A
// barrier never has one.
Block writeKernelBody(const LoopNests& nests, const LoopMap& map, const BufferMap& buffers, IndexContext& context,
                      const LowerOptions& options, Kernel& kernel);

}  // namespace tsfuser::lower
