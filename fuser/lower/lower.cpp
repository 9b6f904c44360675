#include "fuser/lower/lower.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/lower/kernel_body.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

Tensors computedTensors(const Fusion& fusion) {
  Tensors computed;
  for (TensorView* tensor : fusion.liveTensors()) {
    const Expr* expr = tensor->definition();
    if (expr != nullptr && (expr->kind != ExprKind::Constant || tensor->memoryType() == MemoryType::Global)) {
      computed.push_back(tensor);
    }
  }
  return computed;
}

// Divisions by an extent simplify only once it is known not to be 0.
void notePositiveExtents(const Tensors& computed, IndexContext& context) {
  for (const TensorView* tensor : computed) {
    for (const IterDomain* axis : tensor->root()) {
      if (axis->size().lowest() < 1 && holds(axis->size() > 0)) {
        context.notePositive(axis->size());
      }
    }
  }
}

// "axis 1 of t2", for the longest axis that is bound to `type`.
std::string describeBinding(const Tensors& computed, const LoopMap& map, ParallelType type) {
  std::string text = "no axis";
  int64_t longest = -1;
  for (const TensorView* tensor : computed) {
    for (int k = 0; k < tensor->nDims(); ++k) {
      if (map.parallelType(tensor->axis(k)) == type && map.extent(tensor->axis(k)).hint() > longest) {
        longest = map.extent(tensor->axis(k)).hint();
        text = fmt::format("axis {} of {}", k, tensor->name());
      }
    }
  }
  return text;
}

int64_t launchLimit(ParallelType type, const DeviceProperties& device) {
  constexpr int64_t kMostInDepth = 64;
  if (isThreadParallel(type)) {
    return type == ParallelType::TIDz ? kMostInDepth : device.max_threads_per_block;
  }
  return type == ParallelType::BIDx ? std::numeric_limits<int32_t>::max() : std::numeric_limits<uint16_t>::max();
}

void chooseLaunch(Kernel& kernel, const Tensors& computed, const LoopMap& map, const LowerOptions& options,
                  IndexContext& context) {
  const auto fits = [&](const Index& condition) { return !options.sizes_are_known || holds(condition); };
  Index threads = 1;
  for (const ParallelType type : kLaunchTypes) {
    const auto needed = map.launchExtents().find(type);
    Index extent = needed == map.launchExtents().end() ? 1 : needed->second;
    if (const auto given = options.given.find(type); given != options.given.end()) {
      TSFUSER_CHECK(fits(extent <= given->second), "{} was given as {}, but {} needs {}", parallelTypeName(type),
                    given->second.hint(), describeBinding(computed, map, type), extent.hint());
      extent = given->second;
    }
    TSFUSER_CHECK(fits(extent <= launchLimit(type, options.device)), "{} makes {} {}, and the most is {}",
                  describeBinding(computed, map, type), parallelTypeName(type), extent.hint(),
                  launchLimit(type, options.device));
    threads = threads * (isThreadParallel(type) ? extent : 1);
    TSFUSER_CHECK(fits(threads <= options.device.max_threads_per_block),
                  "with {} a block has {} threads, and the most is {}", describeBinding(computed, map, type),
                  threads.hint(), options.device.max_threads_per_block);
    kernel.launch[type] = {extent, context.variable(extent)};
  }
}

void checkSharedMemory(const Kernel& kernel, const DeviceProperties& device) {
  const auto bytes = [](const Buffer& x) {
    return x.memory == MemoryType::Shared ? x.size.hint() * sizeOf(x.dtype) : 0;
  };
  const auto largest = std::max_element(kernel.buffers.begin(), kernel.buffers.end(),
                                        [&](const Buffer& a, const Buffer& b) { return bytes(a) < bytes(b); });
  TSFUSER_CHECK(holds(kernel.shared_bytes <= device.max_shared_bytes_per_block),
                "the kernel needs {} bytes of shared memory and the most is {}: compute {} at a later axis",
                kernel.shared_bytes.hint(), device.max_shared_bytes_per_block, largest->name);
}

}  // namespace

Kernel lowerFusion(const Fusion& fusion, const LowerOptions& options) {
  IndexContext& context = fusion.indices();
  const Tensors computed = computedTensors(fusion);
  notePositiveExtents(computed, context);

  Kernel kernel;
  kernel.starts_early = options.choices.starts_early;
  const LoopNests nests = nestLoops(computed);
  const LoopMap map(computed, nests);
  chooseLaunch(kernel, computed, map, options, context);
  const BufferMap buffers(fusion, computed, map, options.sizes_are_known, kernel);
  kernel.body = writeKernelBody(nests, map, buffers, context, options, kernel);
  hoistPredicates(kernel.body);
  dropRepeatedLookups(kernel.body);
  vectorize(kernel.body, context);
  placeBarriers(kernel.body);
  mergePredicates(kernel.body);
  groupLoads(kernel.body);
  if (options.choices.stages_short_rows) {
    stageShortRows(kernel, context);
  }
  if (options.choices.may_rotate_stores) {
    rotateStores(kernel);
  }
  joinNeighbours(kernel.body, kernel);
  if (options.choices.blocks_ahead > 0) {
    prefetchRow(kernel, options.choices.blocks_ahead, options.choices.row_length);
  }
  elidePredicates(kernel.body);
  kernel.index_type = chooseIndexType(kernel);
  if (options.sizes_are_known) {
    checkSharedMemory(kernel, options.device);
  }
  return kernel;
}

}  // namespace tsfuser::lower
