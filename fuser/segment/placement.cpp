#include "fuser/segment/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "fuser/segment/joining.h"
#include "fuser/segment/limits.h"
#include "fuser/segment/placement_order.h"

namespace tsfuser::segment {
namespace {

class Placer {
 public:
  Placer(Buffers& buffers, const std::unordered_map<const GlobalBuffer*, std::string>& reasons,
         const DeviceProperties& device)
      : buffers_(buffers), reasons_(reasons), device_(device) {}

  void place(const LoopNest& nest) {
    const auto [first, wait] = firstKernelFor(nest);
    std::set<std::string> refusals;
    for (const size_t k : candidatesFor(nest, first)) {
      auto* kernel = std::get_if<OpenKernel>(&steps_[k]);
      if (kernel == nullptr) {
        continue;
      }
      if (const std::optional<LoopNest> rest = kernel->joinColumnSums(nest, buffers_, device_)) {
        record(k, nest);
        return place(*rest);
      }
      const char* refusal = kernel->join(nest, device_);
      if (refusal == nullptr) {
        return record(k, nest);
      }
      refusals.insert(refusal);
    }
    std::vector<std::string> reasons(refusals.begin(), refusals.end());
    if (!wait.empty()) {
      reasons.insert(reasons.begin(), wait);
    }
    kernel_reasons_[steps_.size()] = fmt::format("{}", fmt::join(reasons, "; "));
    steps_.emplace_back(OpenKernel(nest));
    record(steps_.size() - 1, nest);
  }

  void place(const LibraryUse& use) {
    for (const BufferView& operand : use.operands) {
      uses_[operand.buffer].loads.insert(steps_.size());
    }
    for (const BufferView& result : use.results) {
      uses_[result.buffer].first_load = steps_.size() + 1;
    }
    steps_.emplace_back(use);
  }

  Steps take() {
    Steps result;
    for (size_t k = 0; k < steps_.size(); ++k) {
      if (auto* kernel = std::get_if<OpenKernel>(&steps_[k])) {
        result.emplace_back(SegmentedKernel{kernel->take(), kernel_reasons_.at(k)});
      } else {
        result.emplace_back(std::get<LibraryUse>(steps_[k]));
      }
    }
    return result;
  }

 private:
  // The steps that use one buffer, by their positions.
  struct Uses {
    std::set<size_t> loads;
    size_t first_load = 0;     // the first kernel that may load it
    size_t first_scatter = 0;  // and that may scatter into it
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
    if ((nest.is_atomic || nest.overwrites) && target.first_scatter > first.first) {
      first = {target.first_scatter, "it scatters into a tensor that must be filled first"};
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
    for (size_t k = first; k < std::min(steps_.size(), first + kMostJoinCandidates); ++k) {
      if (related.count(k) == 0) {
        candidates.push_back(k);
      }
    }
    return candidates;
  }

  void record(size_t kernel, const LoopNest& nest) {
    if (nest.overwrites) {  // another thread may replace what one has stored
      uses_[nest.target].first_load = kernel + 1;
    }
    for (const KernelNode* node : std::get<OpenKernel>(steps_[kernel]).graph().live()) {
      if (node->is<node::Load>()) {
        uses_[node->buffer()].loads.insert(kernel);
      } else if (node->writesMemory()) {
        // A value that is simply stored can be passed on within its kernel.
        const bool is_plain = node->is<node::Store>() && !node->isAtomic();
        Uses& uses = uses_[node->buffer()];
        uses.first_load = std::max(uses.first_load, kernel + (is_plain ? 0 : 1));
        uses.first_scatter = std::max(uses.first_scatter, is_plain ? kernel + 1 : 0);
      }
    }
  }

  Buffers& buffers_;
  const std::unordered_map<const GlobalBuffer*, std::string>& reasons_;
  const DeviceProperties& device_;
  std::deque<std::variant<OpenKernel, LibraryUse>> steps_;
  std::unordered_map<size_t, std::string> kernel_reasons_;  // by the position among the steps
  std::unordered_map<const GlobalBuffer*, Uses> uses_;
};

}  // namespace

Steps placeInKernels(const LoopNests& nests, const std::vector<LibraryUse>& library_uses, Buffers& buffers,
                     const std::unordered_map<const GlobalBuffer*, std::string>& reasons,
                     const DeviceProperties& device) {
  Placer placer(buffers, reasons, device);
  const std::vector<std::vector<const LoopNest*>> order = placementOrder(nests, library_uses, device);
  for (size_t k = 0; k < order.size(); ++k) {
    for (const LoopNest* nest : order[k]) {
      placer.place(*nest);
    }
    if (k < library_uses.size()) {
      placer.place(library_uses[k]);
    }
  }
  return placer.take();
}

}  // namespace tsfuser::segment
