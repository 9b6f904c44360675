#pragma once

#include "fuser/kernel_graph/kernel_graph.h"
#include "fuser/segment/library_use.h"

namespace tsfuser::segment {

// The loop nests that are launched together, as one graph.
struct SegmentedKernel {
  KernelGraph graph;
  // Why its first nest could join no earlier kernel. It is empty if there was none to join.
  std::string reason;
};

using Step = std::variant<SegmentedKernel, LibraryUse>;
// In the order to run them.
using Steps = std::vector<Step>;

inline std::unordered_set<const GlobalBuffer*> loadedBuffers(const Step& step) {
  if (const auto* kernel = std::get_if<SegmentedKernel>(&step)) {
    return kernel->graph.loadedBuffers();
  }
  std::unordered_set<const GlobalBuffer*> buffers;
  for (const BufferView& operand : std::get<LibraryUse>(step).operands) {
    buffers.insert(operand.buffer);
  }
  return buffers;
}

}  // namespace tsfuser::segment
