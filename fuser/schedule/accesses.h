#pragma once

// What the schedulers ask about a kernel's loads and stores.

#include "fuser/device_properties.h"
#include "fuser/kernel_graph/kernel_graph.h"

namespace tsfuser::schedule {

// Axis numbers, outermost first.
using AxisOrder = std::vector<size_t>;

AxisSet setOf(const AxisOrder& axes);
Index countOf(const KernelGraph& graph, const AxisOrder& axes);

// A load or a store, with what its address says about memory.
struct Access {
  const KernelNode* node = nullptr;
  int64_t element_bytes = 0;
  std::vector<int64_t> strides;  // along each axis, without sign, for the inputs at hand
  double bytes = 0;              // all that it touches

  bool isLoad() const { return node->is<node::Load>(); }
  // The axis with the least stride other than 0, or the number of axes if there is none.
  size_t innermost() const;
};

Access accessOf(const KernelGraph& graph, const KernelNode& node);
std::vector<Access> accessesOf(const KernelGraph& graph);

// The access whose order of axes the kernel should follow: one whose innermost axis is that of the most bytes, with
// those of atomics counted several times. Among those it varies along the most axes, and a store wins a tie.
const Access& dominantAccess(const std::vector<Access>& accesses);

// `axes` in the order that they have in the memory of `access`.
AxisOrder orderAxes(AxisSet axes, const Access& access);

// How many consecutive points of the merged `axes` a thread should take: the most at which half of the traffic moves in
// whole vectors, or 1 if atomics must coalesce. It may have `graph` show that the innermost extent is a multiple of
// that.
int64_t chooseVectorWidth(KernelGraph& graph, const std::vector<Access>& accesses, const AxisOrder& axes,
                          int64_t most = kMaxVectorBytes);

// The bytes that are loaded for each point of the space, by loads that vary along all of `axes`.
int64_t loadedBytesPerPoint(const std::vector<Access>& accesses, AxisSet axes);

// Roughly how many instructions the nodes take that vary along all of `along` and none of `not_along`.
int64_t instructionCount(const KernelGraph& graph, AxisSet along = 0, AxisSet not_along = 0);

// Whether the kernel is over before it could reach the speed of memory. Its time is then that of one thread.
bool isSmall(const KernelGraph& graph, const DeviceProperties& device, int64_t elements_per_point = 1);

// The most points that a thread should take, a power of two, given how long their code is.
int64_t mostPointsPerThread(const KernelGraph& graph, bool is_small);

// The bytes that the kernel reads and writes.
Index bytesMoved(const KernelGraph& graph);

}  // namespace tsfuser::schedule
