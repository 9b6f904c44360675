#include "fuser/segment/reduction_stages.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/reductions.h"
#include "fuser/schedule/tuning.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// The first stage stores one element for each this many that it reads, or fewer.
constexpr int64_t kLeastOuterLength = 64;

bool hasSeveralAxes(const TensorView* tensor) {
  return cost::isLongReduction(*tensor) && reducedSizes(*tensor).size() > 1;
}

}  // namespace

bool isFasterInStages(const TensorView& reduction, const ReductionLayout& layout) {
  int64_t outer_length = 1;
  for (const int axis : layout.outer_axes) {
    outer_length *= reduction.root()[axis]->size().hint();
  }
  return !layout.inner_axes.empty() && layout.inner_bytes < schedule::kLineBytes &&
         layout.run_bytes >= schedule::kLineBytes && outer_length >= kLeastOuterLength &&
         holds(product(reduction.definition()->operands[0]->sizes()) >= kLeastStagedPoints);
}

void reduceInStages(Fusion& fusion) {
  const Tensors live = fusion.liveTensors();
  if (std::none_of(live.begin(), live.end(), hasSeveralAxes)) {
    return;
  }
  const WorkEstimates estimates = estimateWork(live);
  std::vector<std::pair<TensorView*, ReductionLayout>> chosen;
  for (TensorView* tensor : live) {
    if (hasSeveralAxes(tensor) && !fusion.isOutput(tensor)) {
      if (const ReductionLayout layout(*tensor, estimates); isFasterInStages(*tensor, layout)) {
        chosen.emplace_back(tensor, layout);
      }
    }
  }
  const FusionGuard guard(&fusion);
  for (const auto& [reduction, layout] : chosen) {
    const Expr& expr = *reduction->definition();
    Axes inner = layout.inner_axes;
    for (int& axis : inner) {
      axis -= static_cast<int>(
          std::count_if(layout.outer_axes.begin(), layout.outer_axes.end(), [&](int outer) { return outer < axis; }));
    }
    TensorView* staged = reductionOp(expr.op, inner, expr.number, reduce(expr.op, layout.outer_axes, expr.operands[0]));
    for (Expr* use : std::vector(reduction->uses())) {
      fusion.replaceOperand(use, reduction, staged);
    }
  }
}

}  // namespace tsfuser::segment
