#include "fuser/segment/scatter_replicas.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ops/primitives.h"
#include "fuser/schedule/sizing.h"

namespace tsfuser::segment {
namespace {

// The replicas together are this many times as large as atomics need, as the updates may favour a few elements.
constexpr double kSpread = 4;

// The axes along which the looked-up indices of the stores vary.
AxisSet indexAxes(const KernelGraph& graph) {
  AxisSet axes = 0;
  for (const KernelNode* root : graph.roots()) {
    axes |= root->is<node::Store>() ? graph.axesOf(root->lookups) : 0;
  }
  return axes;
}

// How many replicas the cost model wants, or 1.
int64_t chooseReplicas(const LoopNest& nest) {
  const int64_t element_bytes = sizeOf(nest.target->dtype);
  const Index target_bytes = nest.target->elements * element_bytes;
  const Index updates = nest.graph.count(nest.storeAxes()) * nest.unrolled;
  const double slowdown = cost::kUncontendedBytes / static_cast<double>(target_bytes.hint());
  const double waiting = static_cast<double>(updates.hint() * element_bytes) * (slowdown - 1);
  if (indexAxes(nest.graph) == 0 || slowdown < 2 || !cost::isWorth(waiting, 2 * cost::kLaunch, updates)) {
    return 1;
  }
  const int64_t replicas = schedule::powerOfTwoAbove(static_cast<int64_t>(kSpread * slowdown));
  // A larger target needs another variant, or its replicas would take too much memory.
  holds(target_bytes * replicas <= static_cast<int64_t>(4 * kSpread * cost::kUncontendedBytes));
  return replicas;
}

LoopNest zeroing(const GlobalBuffer* buffer, IndexContext& context) {
  LoopNest nest{{context, {buffer->elements}, 0}, buffer};
  KernelGraph& graph = nest.graph;
  graph.store({{buffer, graph.position(graph.all()), 1}, false}, graph.constant(false, buffer->dtype), graph.all());
  return nest;
}

// Neighbouring indices go to different replicas.
void redirect(LoopNest& nest, const GlobalBuffer* replicas, int64_t count) {
  KernelGraph& graph = nest.graph;
  const Index offset = graph.position(indexAxes(graph)) % count * nest.target->elements;
  graph.rewriteStores(nest.target, [&](const KernelNode& store) {
    graph.store({{replicas, offset + store.access()->address, store.access()->predicate}, true}, store.operands[0],
                store.axes);
  });
  nest.target = replicas;
}

LoopNest summing(const GlobalBuffer* replicas, int64_t count, const GlobalBuffer* target, IndexContext& context) {
  const Indices extents = target->elements == 1 ? Indices{count} : Indices{count, target->elements};
  LoopNest nest{{context, extents, axisBit(0)}, target, true};
  KernelGraph& graph = nest.graph;
  const KernelNode* total = graph.reduce({Op::Add, reductionIdentity(Op::Add, target->dtype)},
                                         graph.load({replicas, graph.position(graph.all()), 1}));
  graph.store({{target, graph.position(graph.kept()), 1}, true}, total, graph.kept());
  return nest;
}

}  // namespace

LoopNests replicateScatters(LoopNests nests, Buffers& buffers) {
  LoopNests result;
  for (LoopNest& nest : nests) {
    // Replicas are addressed as the target is and lie end to end, so the target must have no gaps.
    const int64_t count = nest.is_atomic && nest.target->is_dense ? chooseReplicas(nest) : 1;
    if (count == 1) {
      result.push_back(std::move(nest));
      continue;
    }
    IndexContext& context = nest.graph.context();
    const GlobalBuffer* target = nest.target;
    const GlobalBuffer* replicas = buffers.addScratch(target->dtype, target->elements * count);
    redirect(nest, replicas, count);
    result.push_back(zeroing(replicas, context));
    result.push_back(std::move(nest));
    result.push_back(summing(replicas, count, target, context));
  }
  return result;
}

}  // namespace tsfuser::segment
