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

using BufferSet = std::unordered_set<const GlobalBuffer*>;

// Scatters that are judged together: those of one target, and of other targets that load the same data for each
// channel. They would share a kernel, with atomics or without.
struct Family {
  void add(const Scatter* scatter) {
    scatters.push_back(scatter);
    targets.insert(scatter->nest->target);
    streamed.merge(streamedBy(*scatter));
  }

  bool streamsAnyOf(const BufferSet& buffers) const {
    return std::any_of(buffers.begin(), buffers.end(), [&](const GlobalBuffer* x) { return streamed.count(x) != 0; });
  }

  static BufferSet streamedBy(const Scatter& scatter) {
    BufferSet buffers;
    for (const KernelNode* node : scatter.nest->graph.live()) {
      if (node->is<node::Load>() && (node->axes & scatter.channels()) != 0) {
        buffers.insert(node->buffer());
      }
    }
    return buffers;
  }

  Scatters scatters;
  BufferSet targets;
  BufferSet streamed;
};

std::vector<Family> familiesOf(const Scatters& scatters) {
  std::vector<Family> families;
  for (const Scatter* scatter : scatters) {
    auto family = std::find_if(families.begin(), families.end(),
                               [&](const Family& x) { return x.targets.count(scatter->nest->target) != 0; });
    if (family == families.end()) {
      const BufferSet streamed = Family::streamedBy(*scatter);
      family =
          std::find_if(families.begin(), families.end(), [&](const Family& x) { return x.streamsAnyOf(streamed); });
    }
    (family != families.end() ? *family : families.emplace_back()).add(scatter);
  }
  return families;
}

// Whether a nest for another target walks the same updates and loads what `family` does. Atomics could then join its
// kernel, where a sum over ragged rows must load everything again.
bool hasCompanion(const Family& family, const LoopNests& nests) {
  return std::any_of(nests.begin(), nests.end(), [&](const LoopNest& other) {
    return family.targets.count(other.target) == 0 && other.points() % family.scatters[0]->updateCount() == 0 &&
           family.streamsAnyOf(other.graph.loadedBuffers());
  });
}

// What an inverted index saves in `family`, if the sort is free.
double savingOf(const Family& family, const LoopNests& nests) {
  const Scatters& scatters = family.scatters;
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
        atomics += cost::kAtomicSlowdown * access.bytes * std::min(stride, cost::kUncoalescedAtomics);
      }
    }
    work += cost::kernelCost(bytes, instructions * hintedProduct(kernel.extents(kernel.all())) * cost::kInstruction);
  }
  const Scatter& first = *scatters[0];
  // Atomics and loads both pass through the L2 cache, so one hides only half of the other.
  double before = std::max(atomics, work) + std::min(atomics, work) / 2;
  before -= hasCompanion(family, nests) ? work : 0;
  const double rows_per_update = hintOf(first.keyCount()) / hintOf(first.updateCount()) + 1.0 / InvertedIndex::kChunk;
  return before - cost::kRaggedSlowdown * work - atomics * rows_per_update;
}

}  // namespace

Scatters worthInverting(const Scatters& scatters, const LoopNests& nests, const DeviceProperties& device) {
  Scatters chosen;
  const Index updates = scatters[0]->updateCount();
  // Each update is counted by an atomic on its key's counter, and those on a few counters wait for one another.
  const double counting = cost::kUncontendedBytes / std::max(hintOf(scatters[0]->keyCount()), 1.0);
  double total = -std::max(cost::kSortedUpdate, counting) * hintOf(updates);
  for (const Family& family : familiesOf(scatters)) {
    if (const double saving = savingOf(family, nests); saving > 0) {
      chosen.insert(chosen.end(), family.scatters.begin(), family.scatters.end());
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
