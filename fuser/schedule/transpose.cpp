#include "fuser/schedule/transpose.h"

#include <algorithm>

#include "fuser/schedule/sizing.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using namespace transpose;  // NOLINT(google-build-using-namespace): its tuning numbers

// The innermost axes of `access` that follow one another in its memory, as far as one of `taken`.
AxisOrder denseRun(const KernelGraph& graph, const Access& access, AxisSet taken) {
  const AxisOrder order = orderAxes(graph.all(), access);
  AxisOrder run;
  int64_t stride = access.strides[order.back()];
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if ((taken & axisBit(*axis)) != 0 || access.strides[*axis] != stride) {
      break;
    }
    run.insert(run.begin(), *axis);
    stride *= graph.axes()[*axis].extent.hint();
  }
  return run;
}

// Shares about `side` squared points between the sides of a tile, and among its threads. A short side gives its room to
// the other.
void sizeTile(const Index& across, const Index& along, int64_t side, bool is_ragged, int64_t bytes,
              TransposeParams& params) {
  const int64_t area = side * side * (is_ragged && bytes <= 2 ? 2 : 1);
  params.threads = kThreads;
  params.tile_across = sizeClass(across, 4, side / 2, 4);
  const bool spans_across = params.tile_across <= side / 2;
  if (!spans_across) {
    const bool loads_lines = bytes == kWordBytes && across.hint() >= kLongSideAcross;
    params.tile_across = !is_ragged ? side : loads_lines ? side / 2 : side / 4;
    params.threads *= is_ragged && loads_lines ? 2 : 1;
  }
  params.tile_along = area / powerOfTwoAbove(params.tile_across);
  if (spans_across) {
    return;
  }
  const int64_t length = is_ragged ? sizeClass(along, side / 2, params.tile_along / 2, 4) : along.highest();
  if (length < params.tile_along) {
    params.tile_along = length < side ? length : powerOfTwoAbove(length);
    params.tile_across = area / powerOfTwoAbove(params.tile_along);
  }
  // Narrow tiles share sectors with their neighbours across, which must come before those have left the cache.
  params.tiles_run_across = is_ragged && holds(along > kLongestCachedRowBytes / bytes);
  // Rotating costs instructions for each element. Narrow elements leave no time for them, and nor do idle threads.
  params.may_rotate_stores = bytes >= kWordBytes && along.hint() >= params.tile_along;
}

// [outer, across, along] becomes [tiles, threads, unroll, vector]. Threads run across if `is_crossing`, and else along.
void scheduleTile(TensorView* tensor, const TransposeParams& params, bool is_crossing) {
  tensor->split(2, params.tile_along)->split(1, params.tile_across)->reorder({{2, 3}});
  (params.tiles_run_across ? tensor->merge(2, 1) : tensor->merge(1, 2))->merge(0, 1);
  is_crossing ? tensor->merge(2, 1) : tensor->merge(1, 2);
  tensor->split(1, is_crossing ? params.crossing_vector_width : params.vector_width)
      ->split(1, params.threads)
      ->reorder({{1, 2}});
  tensor->axis(0)->parallelize(ParallelType::BIDx);
  tensor->axis(1)->parallelize(ParallelType::TIDx);
  tensor->axis(2)->parallelize(ParallelType::Unroll);
  tensor->axis(3)->parallelize(ParallelType::Vectorize);
}

}  // namespace

std::optional<TransposeParams> chooseTranspose(KernelGraph& graph, const DeviceProperties& device) {
  if (mostPointsPerThread(graph, false) < kLeastPointsPerThread) {
    return std::nullopt;
  }
  const std::vector<Access> accesses = accessesOf(graph);
  const Access& main = dominantAccess(accesses);
  const size_t along = main.innermost();
  const auto crosses = [&](const Access& access) {
    return access.node->axes == graph.all() && access.node->lookups.empty() && !access.node->isAtomic() &&
           access.bytes >= main.bytes * kLeastCrossingShare && access.innermost() != along &&
           access.strides[along] > 1 && access.strides[access.innermost()] == 1;
  };
  const auto other =
      along == graph.axes().size() ? accesses.end() : std::find_if(accesses.begin(), accesses.end(), crosses);
  if (other == accesses.end()) {
    return std::nullopt;
  }

  TransposeParams params;
  params.across = denseRun(graph, *other, axisBit(along));
  params.along = denseRun(graph, main, setOf(params.across));
  params.outer = orderAxes(graph.all() & ~setOf(params.across) & ~setOf(params.along), main);
  const Index across = countOf(graph, params.across);
  if (!holds(countOf(graph, params.along) >= kLeastSide) || (!holds(across >= kLeastSide) && isSmall(graph, device))) {
    return std::nullopt;
  }
  int64_t widest = main.element_bytes;
  int64_t staged_bytes = 0;
  for (const Access& access : accesses) {
    if (crosses(access) && access.innermost() == other->innermost()) {
      params.crossing.insert(access.node);
      widest = std::max(widest, access.element_bytes);
      staged_bytes += access.element_bytes;
    }
  }
  const int64_t side = kTileSide * kTileSide * staged_bytes <= kMostSharedBytes / 2 && !isSmall(graph, device)
                           ? kTileSide
                           : kTileSide / 2;
  if (side * side * staged_bytes > kMostSharedBytes) {
    return std::nullopt;
  }
  std::vector<Access> running;
  std::copy_if(accesses.begin(), accesses.end(), std::back_inserter(running),
               [&](const Access& access) { return params.crossing.count(access.node) == 0; });
  params.vector_width = chooseVectorWidth(graph, running, params.along, kMaxVectorBytes / widest);
  // Stores that are not aligned share their first and last sectors with other blocks, so their side is made longer.
  const bool is_ragged = side == kTileSide && params.vector_width == 1 && !main.isLoad();
  sizeTile(across, countOf(graph, params.along), side, is_ragged, std::max(widest, staged_bytes), params);
  // A tile that spans the whole side across is one run of memory.
  AxisOrder run = across == params.tile_across ? params.along : AxisOrder{};
  run.insert(run.end(), params.across.begin(), params.across.end());
  params.crossing_vector_width = chooseVectorWidth(graph, {*other}, run, kMaxVectorBytes / widest);
  const bool has_long_vectors = widest <= 2 && params.vector_width > 1 && params.crossing_vector_width > 1;
  params.threads = std::min(params.threads / (has_long_vectors ? 2 : 1), device.max_threads_per_block);
  return params;
}

KernelFusion applyTranspose(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const TransposeParams& params) {
  KernelFusion kernel(graph, context, {params.outer, params.across, params.along});
  std::vector<KernelFusion::Member>& members = kernel.members();
  std::unordered_set<const TensorView*> crossing;
  for (size_t k = 0; k < members.size(); ++k) {
    const KernelFusion::Member member = members[k];
    if (params.crossing.count(member.node) == 0) {
      continue;
    }
    crossing.insert(member.tensor);
    if (member.node->is<node::Load>()) {
      TensorView* tile = kernel.addCopyAfter(members[k++]).tensor;
      tile->setMemoryType(MemoryType::Shared);
      crossing.insert(tile);
      kernel.addCopyAfter(members[k++]);  // a store would otherwise read the tile under its own test
    } else {
      kernel.addCopyBefore(members[k++]).tensor->setMemoryType(MemoryType::Shared);
      crossing.insert(kernel.addCopyBefore(members[k++]).tensor);
    }
  }
  for (const KernelFusion::Member& member : members) {
    scheduleTile(member.tensor, params, crossing.count(member.tensor) != 0);
  }
  kernel.inlineMembers(
      [](const KernelFusion::Member& member) { return member.tensor->memoryType() == MemoryType::Shared ? 1 : 2; });
  kernel.scheduler = "transpose";
  kernel.lowering.may_rotate_stores = params.may_rotate_stores;
  kernel.vector_width = params.vector_width;
  return kernel;
}

}  // namespace tsfuser::schedule
