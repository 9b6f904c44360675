#pragma once

// The ways in which a loop nest can join a kernel that exists.

#include "fuser/device_properties.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/loop_nest.h"

namespace tsfuser::segment {

// A kernel that loop nests may still join.
class OpenKernel {
 public:
  explicit OpenKernel(const LoopNest& first);

  const KernelGraph& graph() const { return graph_; }
  KernelGraph take() { return std::move(graph_); }

  // Adds the stores of `nest` and returns null, or leaves the kernel as it was and says why. What the nest loads of the
  // kernel's own results, it takes from the thread's registers.
  const char* join(const LoopNest& nest, const DeviceProperties& device);

  // Where `nest` sums over the rows that this kernel walks, as the gradient of a norm's weight does, has each block
  // store partial sums in passing. Returns the nest that finishes them, or nothing if this does not apply.
  std::optional<LoopNest> joinColumnSums(const LoopNest& nest, Buffers& buffers, const DeviceProperties& device);

 private:
  // Where the points of a nest lie in the kernel.
  struct Embedding {
    Indices coordinates;  // for each axis of the nest
    AxisSet store_axes = 0;
    Index predicate = 1;
  };

  // Whether the kernel is a large one with no reduction, which could run along the rows of `nest` just as well.
  bool couldTakeRowsOf(const LoopNest& nest) const;
  const char* joinAsItIs(const LoopNest& nest, const DeviceProperties& device);
  std::optional<Embedding> embedAlike(const LoopNest& nest) const;
  std::optional<Embedding> embedInFirstThreads(const LoopNest& nest) const;
  bool sharesBuffer(const LoopNest& nest) const;
  // The value that this kernel stores where `load` reads, if the same thread has it.
  const KernelNode* storedValue(const node::Access& load);
  // Keeps the roots that were added after `earlier` and returns null, or removes them and says why.
  const char* commit(const KernelNodes& earlier, const DeviceProperties& device);

  KernelGraph graph_;
  Indices first_sizes_;
  std::unordered_set<const GlobalBuffer*> buffers_;  // that it loads or stores
  int64_t live_bytes_ = 0;
};

}  // namespace tsfuser::segment
