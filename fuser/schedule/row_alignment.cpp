#include "fuser/schedule/row_alignment.h"

#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/schedule/reduction_problem.h"
#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {

bool alignRows(KernelGraph& graph, const DeviceProperties& device) {
  const ReductionProblem problem(graph, device);
  const Access& main = dominantAccess(problem.accesses);
  if (!problem.revisits || problem.has_columns || problem.reduced.size() != 1 || !problem.length.isConstant() ||
      main.isLoad() || main.node->isAtomic() || !main.node->lookups.empty() || main.element_bytes != 2 ||
      main.node->buffer()->alignment < kWordBytes) {
    return false;
  }
  const size_t axis = problem.reduced[0];
  const Index start = main.node->access()->address - graph.axes()[axis].variable;
  const int64_t line = kLineBytes / main.element_bytes;
  const int64_t padded = divideUp(problem.length.constant() + line - 1, line) * line;
  if (dependsOn(start, graph.axes()[axis].variable) || start % 2 == 0 || padded < reduction::kLeastAlignedRow ||
      padded > problem.longestHeld()) {
    return false;
  }

  Indices extents = graph.extents(graph.all());
  extents[axis] = padded;
  KernelGraph aligned(graph.context(), extents, graph.reduced());
  Indices coordinates = aligned.variables(aligned.all());
  const Index moved = GraphCopier(graph, aligned, coordinates).copy(start);
  // The two are equal. The simplifier sees the range of the first, and the alignment of addresses in the second.
  const Index place = coordinates[axis] - moved % line;
  coordinates[axis] = coordinates[axis] + moved / line * line - moved;
  GraphCopier copier(graph, aligned, coordinates, allOf({place >= 0, place < problem.length}));
  for (const KernelNode* root : graph.roots()) {
    copier.copyRoot(root, root->axes);
  }
  graph = std::move(aligned);
  return true;
}

}  // namespace tsfuser::schedule
