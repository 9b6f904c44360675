// Combines many totals of each thread by sharing them out: a reduce-scatter, and at the end an all-gather.

#include <algorithm>

#include "fuser/lower/all_reduce.h"

namespace tsfuser::lower {
namespace {

// With fewer reads of shared memory in each thread, the barrier that spreading adds costs as much as it saves.
constexpr int64_t kLeastReads = 64;

}  // namespace

bool AllReducer::isWorthSpreading(const std::vector<Partials>& partials, const ParallelTypes& across,
                                  const Warps& warps) const {
  const Index size = partials[0].buffer->size;
  const Index peers = threadsAcross(across).peer.count;
  const auto hasSize = [&](const Partials& each) { return each.buffer->size == size; };
  if (size == 1 || !kernel_.threadsPerBlock().isConstant() || peers % size != 0 || warps.peer.count == 1 ||
      !std::all_of(partials.begin(), partials.end(), hasSize)) {
    return false;
  }
  return std::any_of(across.begin(), across.end(), isBlockParallel) ||
         (size * warps.peer.count).constant() * static_cast<int64_t>(partials.size()) >= kLeastReads;
}

Index AllReducer::combineSpread(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                                const Warps& warps, const FlatIndex& iteration) {
  // Each element of each group becomes a group of its own, with fewer peers.
  const Index size = partials[0].buffer->size;
  const auto [peer, group] = threadsAcross(across);
  const Threads spread{{peer.index / size, peer.count / size},
                       {peer.index % size * group.count + group.index, size * group.count}};
  const Index is_first = spread.peer.index < 1;
  std::vector<Partials> shares;
  for (const Partials& each : partials) {
    shares.push_back({kernel_.addLocal(freshName(*each.buffer, "share"), each.buffer->dtype, 1), each.op});
    shares.back().buffer->is_zeroed = true;
    block.emplace_back(Allocate{shares.back().buffer});
  }
  const auto giveToAll = [&, &readers = group](Block& into) {
    exchange(into, shares, {{{}, spread.group}, is_first}, partials, readers);
  };

  const bool crosses_blocks = std::any_of(across.begin(), across.end(), isBlockParallel);
  const bool sends = crosses_blocks && has_cluster_;  // as every peer does, each to other blocks
  exchange(block, partials, warps, shares, spread.group, sends ? 1 : is_first);
  if (crosses_blocks && !sends) {
    return combineInGrid(block, shares, across, spread, iteration, [&](Block& last) {
      if (spread.peer.count != 1) {
        exchange(last, shares, {spread}, shares, spread.group, is_first);
      }
      giveToAll(last);
    });
  }
  if (sends) {
    combineInCluster(block, shares, across, spread, iteration.index);
  }
  giveToAll(block);
  return 1;
}

}  // namespace tsfuser::lower
