#pragma once

// How an operand gets to a library step. Most are views of a tensor that is in memory anyway, and cost no copy.

#include "fuser/segment/buffers.h"
#include "fuser/segment/library_use.h"

namespace tsfuser::segment {

struct OperandInMemory {
  BufferView view;
  // The tensor that the buffer holds, which must be materialized. It is null if the buffer is a new one for the
  // operand itself, with `copied_sizes` and the view's strides.
  const TensorView* source = nullptr;
  Indices copied_sizes = {};
};

// It may give the tensor beneath the operand's views a buffer, in a layout that suits the library.
OperandInMemory findOperandMemory(const TensorView& operand, const LibraryCall::Operand& wanted, Buffers& buffers);

}  // namespace tsfuser::segment
