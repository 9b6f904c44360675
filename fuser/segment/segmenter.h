#pragma once

#include <memory>

#include "fuser/segment/buffers.h"
#include "fuser/segment/step.h"

namespace tsfuser::segment {

struct Segmentation {
  std::unique_ptr<Buffers> buffers;  // that the steps name
  Steps steps;
};

// Divides the work of `fusion` among its library steps and few kernels, each of which a scheduler takes. Its
// reductions and library steps may first be rewritten in forms that give the same values.
Segmentation segmentFusion(Fusion& fusion, const CompileOptions& options);

}  // namespace tsfuser::segment
