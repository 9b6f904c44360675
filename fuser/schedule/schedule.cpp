#include "fuser/schedule/schedule.h"

#include "fuser/schedule/pointwise.h"
#include "fuser/schedule/ragged.h"
#include "fuser/schedule/reduction.h"
#include "fuser/schedule/scan.h"
#include "fuser/schedule/transpose.h"

namespace tsfuser::schedule {

KernelFusion scheduleKernel(KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const DeviceProperties& device) {
  if (graph.isRagged()) {
    return applyRagged(graph, context, chooseRagged(graph, device));
  }
  if (!graph.scans().empty()) {
    return applyScan(graph, context, chooseScan(graph, device));
  }
  if (graph.reduced() != 0) {
    return applyReduction(graph, context, chooseReduction(graph, device));
  }
  if (const std::optional<TransposeParams> params = chooseTranspose(graph, device)) {
    return applyTranspose(graph, context, *params);
  }
  return applyPointwise(graph, context, choosePointwise(graph, device));
}

}  // namespace tsfuser::schedule
