#pragma once

#include "fuser/compilation.h"
#include "fuser/ir/fusion.h"

namespace tsfuser {

// Segments, schedules and lowers `fusion`.
Compilation compileFusion(Fusion& fusion, const CompileOptions& options);

// Lowers `fusion` to one kernel, as it is scheduled. Throws UserError for an illegal schedule.
Compilation compileScheduled(Fusion& fusion, const CompileOptions& options, const LaunchDimensions& given = {});

// The CUDA source of `fusion` as it is scheduled, for sizes that are known only at run time.
std::string printKernel(const Fusion& fusion);

}  // namespace tsfuser
