#include "fuser/segment/rows.h"

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/schedule/row_limits.h"
#include "fuser/schedule/tuning.h"
#include "fuser/segment/limits.h"
#include "fuser/segment/reduction_layout.h"

namespace tsfuser::segment {
namespace {

void splitAxes(NestPlan& nest, const Demands& demands) {
  for (const Demand* demand : demands) {
    while (const std::optional<AxisSplit> split = findSplit(nest, demand->coordinates)) {
      nest.split(*split);
    }
  }
}

}  // namespace

RowFit fitRows(NestPlan& nest, const Demands& demands, const WorkEstimates& estimates, const DeviceProperties& device) {
  if (nest.scans()) {
    return {"it is a reduction whose reader is a scan"};
  }
  splitAxes(nest, demands);
  const TensorView& tensor = *demands[0]->tensor;
  const TensorView& reduction = *estimates.at(&tensor).reduction;
  const Index length = product(reducedSizes(reduction));
  const auto bytes = nest.accumulatorBytes() + static_cast<int64_t>(demands.size()) * sizeOf(reduction.dtype());
  if (bytes > schedule::mostAccumulatorBytes(device)) {
    return {"its reader has as many reductions as shared memory has room for"};
  }

  // Its threads should take one vector of neighbouring rows each, and not the rows that a reader combines.
  const ReductionLayout layout(reduction, estimates);
  if (demands.size() > 1 && !layout.is_inner && layout.run_bytes >= schedule::kLineBytes &&
      holds(product(reduction.sizes()) * length >= kLeastStagedPoints)) {
    return {"it is a large reduction across memory, of which its reader needs several results"};
  }

  AxisSet rows = nest.reduced();
  bool stores_rows = nest.storesRows();
  // A nest without rows gets them from a demand that is the same along as many points as the reduction has.
  for (const Demand* demand : demands) {
    const AxisSet unused = nest.all() & ~nest.axesOf(demand->coordinates);
    if (rows == 0 && unused != 0 && holds(equal(nest.count(unused), length))) {
      rows = unused;
      stores_rows = true;
    }
  }
  bool revisits = false;
  for (const Demand* demand : demands) {
    const AxisSet used = nest.axesOf(demand->coordinates);
    const AxisSet unused = nest.all() & ~used & ~rows;
    // One thread can take all the points along short axes, and then shares the reduction among them.
    const int64_t most_unused = nest.isAtomic() ? 1 : kShortAxis;
    if (((used | nest.axesOf(demand->predicate)) & rows) != 0 || !nest.count(unused).isConstant() ||
        nest.count(unused).constant() > most_unused || (stores_rows && !holds(length <= nest.count(rows)))) {
      return {"it is a reduction along other axes than the rows of its reader"};
    }
    if (hintedProduct(nest.extents(used)) > 2 * cost::elementCount(tensor)) {
      return {"it is a reduction whose results are each read many times"};
    }
    revisits = revisits || stores_rows || demand->feeds_reduction;
  }
  if (revisits) {
    const Index longest = stores_rows ? nest.count(rows) : maxOf(length, nest.count(rows));
    if (!schedule::canRevisitRows(layout.shapeOfRows(nest.count(nest.all() & ~rows), longest), device)) {
      return {"it is a reduction over rows that are too long to hold, and too few to fill the device"};
    }
  }
  return {nullptr, rows == nest.reduced() ? 0 : rows};
}

}  // namespace tsfuser::segment
