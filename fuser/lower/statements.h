#pragma once

#include "fuser/lower/storage.h"

namespace tsfuser::lower {

// Writes the loops, allocations and predicated statements that compute the tensors of `nests`.
//
// Work in registers is not predicated, and may be on elements past the end. Every access to global memory is, and so is
// every step of a reduction. A barrier never is.
Block writeStatements(const LoopNests& nests, const LoopMap& map, const Storage& storage, IndexContext& context,
                      const DeviceProperties& device, Kernel& kernel);

}  // namespace tsfuser::lower
