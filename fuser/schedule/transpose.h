#pragma once

#include "fuser/schedule/kernel_fusion.h"

namespace tsfuser::schedule {

// A block takes a tile of the `across` by the `along` axes. Most accesses run along; the `crossing` ones run
// across, and their values pass through shared memory.
struct TransposeParams {
  AxisOrder outer;
  AxisOrder across;
  AxisOrder along;
  std::unordered_set<const KernelNode*> crossing;
  int64_t tile_across = 1;
  int64_t tile_along = 1;
  int64_t vector_width = 1;
  int64_t crossing_vector_width = 1;
  int64_t threads = 1;
  bool tiles_run_across = false;  // from one block to the next
  bool may_rotate_stores = true;
};

// nullopt unless the kernel has large accesses whose innermost axes differ.
std::optional<TransposeParams> chooseTranspose(KernelGraph& graph, const DeviceProperties& device);
KernelFusion applyTranspose(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const TransposeParams& params);

}  // namespace tsfuser::schedule
