#include "fuser/segment/unread_stores.h"

#include <algorithm>

namespace tsfuser::segment {

namespace {

// Returns whether anything is left of the kernel.
bool keepReadStores(KernelGraph& graph, const std::unordered_set<const GlobalBuffer*>& loaded) {
  KernelNodes roots;
  std::copy_if(graph.roots().begin(), graph.roots().end(), std::back_inserter(roots), [&](const KernelNode* root) {
    return !root->is<node::Store>() || !root->buffer()->isScratch() || loaded.count(root->buffer()) != 0;
  });
  // A kernel that is needed only to check indices keeps its stores, which the schedulers size it by.
  if (std::any_of(roots.begin(), roots.end(), std::mem_fn(&KernelNode::writesMemory))) {
    graph.setRoots(roots);
  }
  return !roots.empty();
}

}  // namespace

Steps removeUnreadStores(Steps steps) {
  Steps kept;
  std::unordered_set<const GlobalBuffer*> loaded;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (auto* kernel = std::get_if<SegmentedKernel>(&*step);
        kernel == nullptr || keepReadStores(kernel->graph, loaded)) {
      loaded.merge(loadedBuffers(*step));
      kept.push_back(std::move(*step));
    }
  }
  std::reverse(kept.begin(), kept.end());
  return kept;
}

}  // namespace tsfuser::segment
