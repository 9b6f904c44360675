#include "fuser/segment/write_staging.h"

#include <algorithm>

#include "fuser/schedule/accesses.h"
#include "fuser/segment/hazards.h"
#include "fuser/segment/placement.h"

namespace tsfuser::segment {
namespace {

// Has `graph` store the value of `store` in a new buffer, and returns the nest that copies it to the store's target.
LoopNest stage(KernelGraph& graph, const KernelNode& store, Buffers& buffers) {
  // The buffer has the target's order of axes, so that neither kernel transposes.
  Indices extents;
  Indices variables;
  for (const size_t axis : schedule::orderAxes(store.axes, schedule::accessOf(graph, store))) {
    extents.push_back(graph.axes()[axis].extent);
    variables.push_back(graph.axes()[axis].variable);
  }
  const node::Store& target = *store.as<node::Store>();
  const GlobalBuffer* staged = buffers.addScratch(store.dtype, product(extents));
  graph.store({{staged, flattenCoordinates(variables, extents), target.predicate}, false}, store.operands[0],
              store.axes);

  LoopNest nest{{graph.context(), extents, 0}, target.buffer, target.is_atomic, false, extents};
  KernelGraph& copy = nest.graph;
  const Mapped element = IndexMap(variables, {{target.address}, target.predicate})(copy.variables(copy.all()));
  copy.store({{target.buffer, element.coordinates[0], element.predicate}, target.is_atomic},
             copy.load({staged, copy.position(copy.all()), element.predicate}), copy.all());
  return nest;
}

void stageUnsafe(KernelGraph& graph, const std::unordered_set<const GlobalBuffer*>& loaded_later, Buffers& buffers,
                 LoopNests& copies) {
  std::unordered_set<const GlobalBuffer*> judged;
  for (const KernelNode* root : KernelNodes(graph.roots())) {
    const GlobalBuffer* buffer = root->buffer();
    if (root->is<node::Store>() && buffer->isInput() && judged.insert(buffer).second &&
        (loaded_later.count(buffer) != 0 || !loadsComeFirst(graph, buffer))) {
      graph.rewriteStores(buffer, [&](const KernelNode& store) { copies.push_back(stage(graph, store, buffers)); });
    }
  }
}

}  // namespace

Steps stageUnsafeWrites(Steps steps, Buffers& buffers, const DeviceProperties& device) {
  LoopNests copies;
  std::unordered_set<const GlobalBuffer*> loaded_later;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (auto* kernel = std::get_if<SegmentedKernel>(&*step)) {
      stageUnsafe(kernel->graph, loaded_later, buffers, copies);
    }
    loaded_later.merge(loadedBuffers(*step));
  }
  for (Step& copy : placeInKernels(copies, {}, buffers, {}, device)) {
    std::get<SegmentedKernel>(copy).reason = "it writes an input that other threads had to read first";
    steps.push_back(std::move(copy));
  }
  return steps;
}

}  // namespace tsfuser::segment
