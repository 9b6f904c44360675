#include "fuser/segment/unread_stores.h"

#include <algorithm>

namespace tsfuser::segment {

SegmentedKernels removeUnreadStores(SegmentedKernels kernels) {
  SegmentedKernels kept;
  std::unordered_set<const GlobalBuffer*> loaded;
  for (auto kernel = kernels.rbegin(); kernel != kernels.rend(); ++kernel) {
    KernelGraph& graph = kernel->graph;
    KernelNodes roots;
    std::copy_if(graph.roots().begin(), graph.roots().end(), std::back_inserter(roots), [&](const KernelNode* root) {
      return !root->is<node::Store>() || !root->buffer()->isScratch() || loaded.count(root->buffer()) != 0;
    });
    if (roots.empty()) {
      continue;
    }
    // A kernel that is needed only to check indices keeps its stores, which the schedulers size it by.
    if (std::any_of(roots.begin(), roots.end(), std::mem_fn(&KernelNode::writesMemory))) {
      graph.setRoots(std::move(roots));
    }
    loaded.merge(graph.loadedBuffers());
    kept.push_back(std::move(*kernel));
  }
  std::reverse(kept.begin(), kept.end());
  return kept;
}

}  // namespace tsfuser::segment
