#pragma once

#include "fuser/segment/joining.h"

namespace tsfuser::segment {

struct Segmentation {
  std::unique_ptr<Homes> homes;
  std::vector<std::unique_ptr<KernelGraph>> kernels;  // in the order to launch them
};

// Cuts `fusion` into few kernels, each of which a scheduler takes.
//
// Each output is a piece, and so is each tensor that a piece cannot compute in passing: a scatter, a reduction that
// does not suit its rows, or something that it would compute too often. A piece then joins a kernel that comes after
// those it needs, if any will have it.
Segmentation segmentFusion(Fusion& fusion, const CompileOptions& options);

}  // namespace tsfuser::segment
