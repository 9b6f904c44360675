#include "fuser/schedule/transpose.h"

#include <algorithm>

#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {
namespace {

// With a shorter side the caches do as well, unless it is the side across and the kernel is too large for them.
constexpr int64_t kLeastSide = 16;
constexpr int64_t kTileSide = 64;
constexpr int64_t kThreads = 256;
constexpr int64_t kMostSharedBytes = 48 * 1024;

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

// [outer, first, second] becomes [tiles, threads, unroll, vector], with threads running along the second.
void scheduleTile(TensorView* tensor, const TransposeParams& params, bool is_crossing) {
  tensor->split(2, params.tile_along)->split(1, params.tile_across)->merge(0, 1)->merge(0, 2);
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
  const std::vector<Access> accesses = accessesOf(graph);
  const Access& main = dominantAccess(accesses);
  const size_t along = main.innermost();
  const auto crosses = [&](const Access& access) {
    return access.value->axes == graph.all() && access.value->lookups.empty() && access.value->op == Op::Copy &&
           access.innermost() != along && access.strides[along] > 1 && access.strides[access.innermost()] == 1;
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
      params.crossing.insert(access.value);
      widest = std::max(widest, access.element_bytes);
      staged_bytes += access.element_bytes;
    }
  }
  // A side that is shorter than the tile gives its room to the other.
  const int64_t side = kTileSide * kTileSide * staged_bytes <= kMostSharedBytes / 2 && !isSmall(graph, device)
                           ? kTileSide
                           : kTileSide / 2;
  if (side * side * staged_bytes > kMostSharedBytes) {
    return std::nullopt;
  }
  std::vector<Access> running;
  std::copy_if(accesses.begin(), accesses.end(), std::back_inserter(running),
               [&](const Access& access) { return params.crossing.count(access.value) == 0; });
  params.vector_width = chooseVectorWidth(graph, running, params.along, kMaxVectorBytes / widest);
  // Stores that are not aligned share their first and last sectors with other blocks, so their side is made longer.
  const int64_t most_across = side == kTileSide && params.vector_width == 1 && !main.isLoad() ? side / 2 : side;
  params.tile_across = std::min(sizeClass(across, 4, side / 2, 4), most_across);
  params.tile_along = side * (side / powerOfTwoAbove(params.tile_across)) * (most_across < side && widest <= 2 ? 2 : 1);
  if (const Index length = countOf(graph, params.along); params.tile_across == most_across && length.highest() < side) {
    params.tile_along = length.highest();
    params.tile_across = side * (side / powerOfTwoAbove(params.tile_along));
  }
  params.threads = std::min(widest <= 2 && most_across == side ? kThreads / 2 : kThreads, device.max_threads_per_block);
  // A tile that spans the whole side across is one run of memory.
  AxisOrder run = across == params.tile_across ? params.along : AxisOrder{};
  run.insert(run.end(), params.across.begin(), params.across.end());
  params.crossing_vector_width = chooseVectorWidth(graph, {*other}, run, kMaxVectorBytes / widest);
  return params;
}

KernelFusion applyTranspose(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const TransposeParams& params) {
  KernelFusion kernel(graph, context, {params.outer, params.across, params.along});
  std::vector<KernelFusion::Member>& members = kernel.members();
  std::unordered_set<const TensorView*> crossing;
  for (size_t k = 0; k < members.size(); ++k) {
    const KernelFusion::Member member = members[k];
    if (params.crossing.count(member.value) == 0) {
      continue;
    }
    crossing.insert(member.tensor);
    if (member.value->kind == Value::Kind::Load) {
      TensorView* tile = kernel.addCopyAfter(members[k++]).tensor;
      tile->setMemoryType(MemoryType::Shared);
      crossing.insert(tile);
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
  kernel.vector_width = params.vector_width;
  return kernel;
}

}  // namespace tsfuser::schedule
