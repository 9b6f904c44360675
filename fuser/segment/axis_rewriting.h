#pragma once

// Loop transformations. Each gives a nest that makes the same stores as `nest`, or some of them, over other axes.

#include "fuser/device_properties.h"
#include "fuser/segment/index_patterns.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

LoopNest splitAxis(const LoopNest& nest, const AxisSplit& split);

// Has each point take one element from each of `parts` equal parts of a kept axis. With as many parts as the axis has
// points, it is gone. There is no answer if the nest would pass the limits on unrolling or on the size of a kernel.
std::optional<LoopNest> unrollAxis(const LoopNest& nest, size_t axis, int64_t parts, const DeviceProperties& device);

// Has each point take `length` neighbours along a kept axis, which is no shorter. Where that does not divide the axis,
// the last point overlaps the one before it, and both store the elements that they have in common.
LoopNest tileAxis(const LoopNest& nest, size_t axis, int64_t length);

// The part of `nest` from `begin` to below `end` along a kept axis.
LoopNest restrictAxis(const LoopNest& nest, size_t axis, const Index& begin, const Index& end);

}  // namespace tsfuser::segment
