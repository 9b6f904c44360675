#pragma once

// Whether a loop nest can compute a long reduction itself. It can if the reduction gives one value for each of the
// nest's rows: as the last step before the store, or as in a normalisation, where the value is used along the row.

#include "fuser/device_properties.h"
#include "fuser/segment/nest_plan.h"
#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {

struct RowFit {
  const char* refusal = nullptr;  // why the nest cannot compute the reduction, or null
  AxisSet new_rows = 0;           // the axes of the nest's target that must become reduced axes first
};

// `demands` are the nest's demands on one tensor, whose estimate names a reduction. It splits axes of `nest` where that
// separates the reduction's coordinates.
RowFit fitRows(NestPlan& nest, const Demands& demands, const WorkEstimates& estimates, const DeviceProperties& device);

}  // namespace tsfuser::segment
