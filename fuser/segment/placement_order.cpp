#include "fuser/segment/placement_order.h"

#include <algorithm>
#include <map>

#include "fuser/cost/products.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/library.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// The buffers of which a large nest loads another element at each of its points.
std::vector<const GlobalBuffer*> streamedBuffers(const LoopNest& nest) {
  std::vector<const GlobalBuffer*> streamed;
  for (const KernelNode* node : nest.points().hint() > kSmallKernelPoints ? nest.graph.live() : KernelNodes{}) {
    if (node->is<node::Load>() && node->axes == nest.graph.all()) {
      streamed.push_back(node->buffer());
    }
  }
  return streamed;
}

// Any order is right, so the hints may decide.
bool isSmallProduct(const LibraryUse& use, const DeviceProperties& device) {
  return dynamic_cast<const MatrixProduct*>(use.function.get()) != nullptr &&
         !is16BitFloat(use.operands[0].buffer->dtype) &&
         cost::isSmallProduct(hintedProduct(use.results[0].sizes), use.operands[0].sizes.back().hint(), device);
}

// For each buffer, the number of the library step before which its nests are placed.
class Deadlines {
 public:
  Deadlines(const LoopNests& nests, const std::vector<LibraryUse>& uses, const DeviceProperties& device)
      : last_(uses.size()) {
    findEarliest(nests, uses);
    size_t first = 0;  // of the steps that run with no nest between them
    for (size_t k = 0; k < uses.size(); ++k) {
      const std::vector<BufferView>& operands = uses[k].operands;
      const auto is_ready = [&](const BufferView& operand) { return earliestOf(operand.buffer) <= first; };
      if (!isSmallProduct(uses[first], device) || !isSmallProduct(uses[k], device) ||
          !std::all_of(operands.begin(), operands.end(), is_ready)) {
        first = k;
      }
      for (const BufferView& operand : operands) {
        need(operand.buffer, first);
      }
    }
    passToOperands(nests);
    advanceCompanions(nests);
    passToOperands(nests);
  }

  size_t of(const LoopNest& nest) const {
    const auto found = steps_.find(nest.target);
    return found == steps_.end() ? last_ : found->second;
  }

 private:
  void need(const GlobalBuffer* buffer, size_t step) {
    if (!buffer->isInput()) {
      size_t& known = steps_.try_emplace(buffer, step).first->second;
      known = std::min(known, step);
    }
  }

  void passToOperands(const LoopNests& nests) {
    for (auto nest = nests.rbegin(); nest != nests.rend(); ++nest) {
      for (const GlobalBuffer* buffer : nest->graph.loadedBuffers()) {
        need(buffer, of(*nest));
      }
    }
  }

  size_t earliestOf(const GlobalBuffer* buffer) { return buffer->isInput() ? 0 : earliest_[buffer]; }

  void findEarliest(const LoopNests& nests, const std::vector<LibraryUse>& uses) {
    for (size_t k = 0; k < uses.size(); ++k) {
      for (const BufferView& result : uses[k].results) {
        if (result.buffer != nullptr) {
          earliest_[result.buffer] = k + 1;
        }
      }
    }
    for (const LoopNest& nest : nests) {
      for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
        const size_t steps = earliestOf(buffer);
        earliest_[nest.target] = std::max(earliest_[nest.target], steps);
      }
    }
  }

  void advanceCompanions(const LoopNests& nests) {
    std::unordered_map<const GlobalBuffer*, std::vector<std::pair<Index, size_t>>> walks;  // points and deadlines
    for (const LoopNest& nest : nests) {
      for (const GlobalBuffer* buffer : streamedBuffers(nest)) {
        auto& known = walks[buffer];
        if (const std::pair walk(nest.points(), of(nest)); std::count(known.begin(), known.end(), walk) == 0) {
          known.push_back(walk);
        }
      }
    }
    for (const LoopNest& nest : nests) {
      const bool shrinks = nest.is_atomic || (nest.reduces() && !nest.stores_rows);
      for (const GlobalBuffer* buffer : shrinks ? streamedBuffers(nest) : std::vector<const GlobalBuffer*>{}) {
        for (const auto& [points, step] : walks.at(buffer)) {
          if (points == nest.points() && step >= earliest_[nest.target]) {
            need(nest.target, step);
          }
        }
      }
    }
  }

  size_t last_;
  std::unordered_map<const GlobalBuffer*, size_t> steps_;
  // How many library steps must run before each buffer can be complete.
  std::unordered_map<const GlobalBuffer*, size_t> earliest_;
};

}  // namespace

std::vector<std::vector<const LoopNest*>> placementOrder(const LoopNests& nests, const std::vector<LibraryUse>& uses,
                                                         const DeviceProperties& device) {
  std::unordered_set<const GlobalBuffer*> loaded;
  std::unordered_set<const GlobalBuffer*> scattered_into;
  std::unordered_map<const GlobalBuffer*, int> reading_writes;
  for (const LoopNest& nest : nests) {
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      loaded.insert(buffer);
      reading_writes[buffer] += nest.target->isInput() && nest.target != buffer ? 1 : 0;
    }
    if (nest.is_atomic || nest.overwrites) {
      scattered_into.insert(nest.target);
    }
  }

  enum Group : uint8_t { kNeeded = 0, kResult = 1, kWrite = 2 };
  std::unordered_map<const GlobalBuffer*, int> filled_at;  // the depth after which a buffer is complete
  std::unordered_map<const GlobalBuffer*, int> stored_at;  // and after which it can be added to
  std::multimap<std::tuple<Group, int, bool, bool, bool, int64_t>, const LoopNest*> ranked;
  for (const LoopNest& nest : nests) {
    int depth = nest.is_atomic || nest.overwrites ? stored_at[nest.target] : 0;
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      depth = std::max(depth, buffer->isInput() ? 0 : filled_at[buffer]);
    }
    filled_at[nest.target] = std::max(filled_at[nest.target], depth + 1);
    stored_at[nest.target] = std::max(stored_at[nest.target], nest.is_atomic ? 0 : depth + 1);

    const bool is_needed =
        loaded.count(nest.target) != 0 || (!nest.is_atomic && scattered_into.count(nest.target) != 0);
    const Group group = nest.target->isInput() ? kWrite : is_needed ? kNeeded : kResult;
    const int wave = group == kNeeded ? depth : group == kWrite ? reading_writes[nest.target] : 0;
    const bool has_inner_rows = nest.reduces() && nest.graph.axes().back().is_reduced;
    ranked.emplace(std::tuple(group, wave, !nest.stores_rows, !nest.reduces(), !has_inner_rows, -nest.points().hint()),
                   &nest);
  }
  const Deadlines deadlines(nests, uses, device);
  std::vector<std::vector<const LoopNest*>> order(uses.size() + 1);
  for (const auto& [rank, nest] : ranked) {
    order[deadlines.of(*nest)].push_back(nest);
  }
  return order;
}

}  // namespace tsfuser::segment
