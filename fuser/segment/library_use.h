#pragma once

#include "fuser/ir/library_call.h"
#include "fuser/kernel_graph/node.h"

namespace tsfuser::segment {

// A tensor as a library sees it: a part of a buffer, with sizes, strides and an offset in elements.
struct BufferView {
  const GlobalBuffer* buffer = nullptr;
  Indices sizes;
  Indices strides;
  Index offset = 0;
};

// One library step, over buffers.
struct LibraryUse {
  std::shared_ptr<const LibraryFunction> function;
  std::vector<BufferView> operands;
  std::vector<BufferView> results;  // one that nothing needs has no buffer
};

}  // namespace tsfuser::segment
