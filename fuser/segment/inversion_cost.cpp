#include "fuser/segment/inversion_cost.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/schedule/accesses.h"
#include "fuser/segment/inverted_index.h"

namespace tsfuser::segment {
namespace {

// With fewer updates for each key, summing them first saves too few atomics.
constexpr int64_t kLeastUpdatesPerKey = 4;

double hintOf(const Index& index) {
  return static_cast<double>(index.hint());
}

// The scatters as the kernels that they would make, in which those over the same axes share their loads.
std::deque<KernelGraph> joined(const Scatters& scatters) {
  std::deque<KernelGraph> kernels;
  for (const Scatter* scatter : scatters) {
    const KernelGraph& own = scatter->nest->graph;
    const Indices extents = own.extents(own.all());
    const auto alike = std::find_if(kernels.begin(), kernels.end(),
                                    [&](const KernelGraph& x) { return x.extents(x.all()) == extents; });
    KernelGraph& kernel = alike != kernels.end() ? *alike : kernels.emplace_back(own.context(), extents, 0);
    GraphCopier(own, kernel, kernel.variables(kernel.all())).copyRoot(scatter->store, kernel.all());
  }
  return kernels;
}

// Whether a nest for another target walks the same updates and loads what `scatter` does. Atomics could then join its
// kernel, where a sum over ragged rows must load everything again.
bool hasCompanion(const Scatter& scatter, const LoopNests& nests) {
  std::unordered_set<const GlobalBuffer*> streamed;
  for (const KernelNode* node : scatter.nest->graph.live()) {
    if (node->is<node::Load>() && (node->axes & scatter.channels()) != 0) {
      streamed.insert(node->buffer());
    }
  }
  return std::any_of(nests.begin(), nests.end(), [&](const LoopNest& other) {
    if (other.target == scatter.nest->target || other.points() % scatter.updateCount() != 0) {
      return false;
    }
    const auto loaded = other.graph.loadedBuffers();
    return std::any_of(loaded.begin(), loaded.end(), [&](const GlobalBuffer* x) { return streamed.count(x) != 0; });
  });
}

// What an inverted index saves in `scatters`, which have one target, if the sort is free.
double savingOf(const Scatters& scatters, const LoopNests& nests) {
  // Each warp must take a row of its own, or its loads would go all over memory.
  if (std::any_of(scatters.begin(), scatters.end(),
                  [](const Scatter* x) { return x->nest->graph.count(x->channels()).hint() < kWarpSize; })) {
    return 0;
  }
  double work = 0;
  double atomics = 0;
  for (const KernelGraph& kernel : joined(scatters)) {
    double bytes = 0;
    auto instructions = static_cast<double>(kernel.instructions());
    for (const schedule::Access& access : schedule::accessesOf(kernel)) {
      if (access.isLoad()) {
        bytes += access.bytes;
        instructions += cost::kLoadInstructions;
      } else {
        const auto stride = static_cast<double>(access.strides.at(access.innermost()));
        atomics += access.bytes * std::min(stride, cost::kUncoalescedAtomics);
      }
    }
    work += cost::kernelCost(bytes, instructions * hintedProduct(kernel.extents(kernel.all())) * cost::kInstruction);
  }
  const Scatter& first = *scatters[0];
  const double before = std::max(atomics, work) - (hasCompanion(first, nests) ? work : 0);
  const double rows_per_update = hintOf(first.keyCount()) / hintOf(first.updateCount()) + 1.0 / InvertedIndex::kChunk;
  return before - cost::kRaggedSlowdown * work - atomics * rows_per_update;
}

}  // namespace

Scatters worthInverting(const Scatters& scatters, const LoopNests& nests, const DeviceProperties& device) {
  Scatters chosen;
  const Index updates = scatters[0]->updateCount();
  double total = -cost::kSortedUpdate * hintOf(updates);
  std::unordered_set<const GlobalBuffer*> judged;
  for (const Scatter* first : scatters) {
    const GlobalBuffer* target = first->nest->target;
    if (!judged.insert(target).second) {
      continue;
    }
    Scatters alike;
    std::copy_if(scatters.begin(), scatters.end(), std::back_inserter(alike),
                 [&](const Scatter* x) { return x->nest->target == target; });
    if (const double saving = savingOf(alike, nests); saving > 0) {
      chosen.insert(chosen.end(), alike.begin(), alike.end());
      total += saving;
    }
  }
  const auto pays_for = [&](double sort) { return cost::isWorth(total, cost::kLaunch + sort, updates); };
  const bool pays = pays_for(2 * cost::kLaunch) &&
                    (InvertedIndex::canBeCounted(*scatters[0]) ||
                     pays_for(cost::kSortPerMultiprocessor * static_cast<double>(device.multiprocessors))) &&
                    holds(updates >= kLeastUpdatesPerKey * scatters[0]->keyCount());
  return pays ? chosen : Scatters{};
}

}  // namespace tsfuser::segment
