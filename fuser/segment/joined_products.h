#pragma once

// Linear layers with a common input, such as the queries, keys and values of attention, can be one wider product. Their
// weights are copied side by side at each call, so every write to a weight is seen.

#include "fuser/device_properties.h"
#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

// Joins the products that follow one another and share their left factor, where that is faster. The result of each
// becomes a view of the joined product.
void joinProducts(Fusion& fusion, const DeviceProperties& device);

}  // namespace tsfuser::segment
