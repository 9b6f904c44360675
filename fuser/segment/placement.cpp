#include "fuser/segment/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "fuser/segment/joining.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// The order in which to place the nests.
//
// Those that others need go first, each as early as it can. Then come the results, and last the writes to inputs, with
// those first whose targets the fewest other writes read. Among equals, a nest that fixes more about a kernel goes
// before those that can adapt to it.
std::vector<const LoopNest*> placementOrder(const LoopNests& nests) {
  std::unordered_set<const GlobalBuffer*> loaded;
  std::unordered_set<const GlobalBuffer*> added_to;
  std::unordered_map<const GlobalBuffer*, int> reading_writes;
  for (const LoopNest& nest : nests) {
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      loaded.insert(buffer);
      reading_writes[buffer] += nest.target->isInput() && nest.target != buffer ? 1 : 0;
    }
    if (nest.is_atomic) {
      added_to.insert(nest.target);
    }
  }

  enum Group : uint8_t { kNeeded = 0, kResult = 1, kWrite = 2 };
  std::unordered_map<const GlobalBuffer*, int> filled_at;  // the depth after which a buffer is complete
  std::unordered_map<const GlobalBuffer*, int> stored_at;  // and after which it can be added to
  std::multimap<std::tuple<Group, int, bool, bool, bool, int64_t>, const LoopNest*> ranked;
  for (const LoopNest& nest : nests) {
    int depth = nest.is_atomic ? stored_at[nest.target] : 0;
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      depth = std::max(depth, buffer->isInput() ? 0 : filled_at[buffer]);
    }
    filled_at[nest.target] = std::max(filled_at[nest.target], depth + 1);
    stored_at[nest.target] = std::max(stored_at[nest.target], nest.is_atomic ? 0 : depth + 1);

    const bool is_needed = loaded.count(nest.target) != 0 || (!nest.is_atomic && added_to.count(nest.target) != 0);
    const Group group = nest.target->isInput() ? kWrite : is_needed ? kNeeded : kResult;
    const int wave = group == kNeeded ? depth : group == kWrite ? reading_writes[nest.target] : 0;
    const bool has_inner_rows = nest.reduces() && nest.graph.axes().back().is_reduced;
    ranked.emplace(std::tuple(group, wave, !nest.stores_rows, !nest.reduces(), !has_inner_rows, -nest.points().hint()),
                   &nest);
  }
  std::vector<const LoopNest*> order;
  for (const auto& [rank, nest] : ranked) {
    order.push_back(nest);
  }
  return order;
}

class Placer {
 public:
  Placer(Buffers& buffers, const std::unordered_map<const GlobalBuffer*, std::string>& reasons,
         const DeviceProperties& device)
      : buffers_(buffers), reasons_(reasons), device_(device) {}

  void place(const LoopNest& nest) {
    const auto [first, wait] = firstKernelFor(nest);
    std::set<std::string> refusals;
    for (const size_t k : candidatesFor(nest, first)) {
      if (const std::optional<LoopNest> rest = kernels_[k].joinColumnSums(nest, buffers_, device_)) {
        record(k);
        return place(*rest);
      }
      const char* refusal = kernels_[k].join(nest, device_);
      if (refusal == nullptr) {
        return record(k);
      }
      refusals.insert(refusal);
    }
    std::vector<std::string> reasons(refusals.begin(), refusals.end());
    if (!wait.empty()) {
      reasons.insert(reasons.begin(), wait);
    }
    kernels_.emplace_back(nest);
    kernel_reasons_.push_back(fmt::format("{}", fmt::join(reasons, "; ")));
    record(kernels_.size() - 1);
  }

  SegmentedKernels take() {
    SegmentedKernels result;
    for (size_t k = 0; k < kernels_.size(); ++k) {
      result.push_back({kernels_[k].take(), kernel_reasons_[k]});
    }
    return result;
  }

 private:
  // The kernels that use one buffer.
  struct Uses {
    std::set<size_t> loads;
    size_t first_load = 0;    // the first kernel that may load it
    size_t first_atomic = 0;  // and that may add to it
  };

  // The first kernel that `nest` may join, and what it waits for there.
  std::pair<size_t, std::string> firstKernelFor(const LoopNest& nest) {
    std::pair<size_t, std::string> first;
    for (const KernelNode* node : nest.graph.live()) {
      const GlobalBuffer* buffer = node->buffer();
      if (node->is<node::Load>() && !buffer->isInput() &&
          (first.second.empty() || uses_[buffer].first_load > first.first)) {
        const auto reason = reasons_.find(buffer);
        first = {uses_[buffer].first_load, reason == reasons_.end()
                                               ? "it adds up partial sums"
                                               : "it reads a tensor that is stored because " + reason->second};
      }
    }
    const Uses& target = uses_[nest.target];
    if (nest.is_atomic && target.first_atomic > first.first) {
      first = {target.first_atomic, "it scatters into a tensor that must be filled first"};
    }
    if (nest.target->isInput() && !target.loads.empty() && *target.loads.rbegin() > first.first) {
      first = {*target.loads.rbegin(), "it writes an input that earlier kernels read"};
    }
    return first;
  }

  // Kernels that load the same buffers come first.
  std::vector<size_t> candidatesFor(const LoopNest& nest, size_t first) {
    std::set<size_t> related;
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      const std::set<size_t>& loads = uses_[buffer].loads;
      auto next = loads.lower_bound(first);
      for (size_t n = 0; n < kMostJoinCandidates && next != loads.end(); ++n) {
        related.insert(*next++);
      }
    }
    std::vector<size_t> candidates(related.begin(), related.end());
    candidates.resize(std::min(candidates.size(), kMostJoinCandidates));
    for (size_t k = first; k < std::min(kernels_.size(), first + kMostJoinCandidates); ++k) {
      if (related.count(k) == 0) {
        candidates.push_back(k);
      }
    }
    return candidates;
  }

  void record(size_t kernel) {
    for (const KernelNode* node : kernels_[kernel].graph().live()) {
      if (node->is<node::Load>()) {
        uses_[node->buffer()].loads.insert(kernel);
      } else if (node->writesMemory()) {
        // A value that is simply stored can be passed on within its kernel.
        const bool is_plain = node->is<node::Store>() && !node->isAtomic();
        Uses& uses = uses_[node->buffer()];
        uses.first_load = std::max(uses.first_load, kernel + (is_plain ? 0 : 1));
        uses.first_atomic = std::max(uses.first_atomic, is_plain ? kernel + 1 : 0);
      }
    }
  }

  Buffers& buffers_;
  const std::unordered_map<const GlobalBuffer*, std::string>& reasons_;
  const DeviceProperties& device_;
  std::deque<OpenKernel> kernels_;
  std::vector<std::string> kernel_reasons_;
  std::unordered_map<const GlobalBuffer*, Uses> uses_;
};

}  // namespace

SegmentedKernels placeInKernels(const LoopNests& nests, Buffers& buffers,
                                const std::unordered_map<const GlobalBuffer*, std::string>& reasons,
                                const DeviceProperties& device) {
  Placer placer(buffers, reasons, device);
  for (const LoopNest* nest : placementOrder(nests)) {
    placer.place(*nest);
  }
  return placer.take();
}

}  // namespace tsfuser::segment
