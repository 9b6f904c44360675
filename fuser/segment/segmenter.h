#pragma once

#include <memory>

#include "fuser/segment/buffers.h"
#include "fuser/segment/step.h"

namespace tsfuser::segment {

struct Segmentation {
  std::unique_ptr<Buffers> buffers;  // that the steps name
  Steps steps;
};

// Divides the work of `fusion` among its library steps and few kernels, each of which a scheduler takes. The Fusion is
// left as it is, but for the guards that its IndexContext records.
Segmentation segmentFusion(const Fusion& fusion, const CompileOptions& options);

}  // namespace tsfuser::segment
