#pragma once

#include <unordered_set>

#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

// The products of `fusion` that become part of a fused multiply-add, and so are never rounded by themselves.
//
// That is decided on the Fusion and not for each kernel, so that a value which is computed twice is rounded alike. A
// product qualifies if its only use is to be added to a value that holds no product: of two equal products only one
// would be rounded, and they would not cancel.
std::unordered_set<const TensorView*> findContractedProducts(const Fusion& fusion);

}  // namespace tsfuser::segment
