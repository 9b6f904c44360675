#pragma once

#include "fuser/schedule/row_limits.h"
#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {

// How the elements that a reduction combines lie in memory, for the inputs at hand.
struct ReductionLayout {
  ReductionLayout(const TensorView& reduction, const WorkEstimates& estimates);

  schedule::RowShape shapeOfRows(const Index& rows, const Index& length) const;

  // From the innermost in memory outwards, the operand has `inner_axes`, which are reduced, then kept axes, and then
  // `outer_axes`, which are all the other reduced ones.
  std::vector<int> inner_axes;
  std::vector<int> outer_axes;
  double inner_bytes = 0;  // that the inner axes span
  double run_bytes = 0;    // and that they span together with those kept axes
  int64_t element_bytes = 0;
  int64_t instructions = 0;  // for each element of the operand
  bool is_inner = true;
};

}  // namespace tsfuser::segment
