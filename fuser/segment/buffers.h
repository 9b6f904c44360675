#pragma once

#include <deque>

#include "fuser/ir/fusion.h"
#include "fuser/kernel_graph/node.h"

namespace tsfuser::segment {

// Where a tensor's elements lie.
struct TensorMemory {
  const GlobalBuffer* buffer = nullptr;
  Indices strides;
};

// The global memory that a Fusion's kernels use: its inputs, its outputs and scratch buffers.
class Buffers {
 public:
  explicit Buffers(const Fusion& fusion);

  const TensorMemory& ofOutput(size_t number) const { return outputs_[number]; }
  // Whether an output is the memory of a computed tensor. Otherwise it is a write, or a copy of another tensor.
  bool holdsComputedTensor(size_t number) const { return is_filled_[number]; }
  // The memory of an input, or that of the first output which holds `tensor`. Any other tensor gets a scratch buffer.
  // That is row-major, unless it has `strides` or is the result of a library step.
  const TensorMemory& of(const TensorView* tensor, const Indices& strides = {});
  // Null if `tensor` has no memory so far.
  const TensorMemory* find(const TensorView* tensor) const;
  // Whether a computed tensor has an output's memory, and so must be stored.
  bool isReturned(const TensorView* tensor) const;

  // Makes the output that holds `tensor` a copy of it, so that the tensor itself can lie in any layout.
  void copyToOutput(const TensorView* tensor);

  const GlobalBuffer* addScratch(DataType dtype, const Index& elements);

 private:
  std::deque<GlobalBuffer> buffers_;
  std::unordered_map<const TensorView*, TensorMemory> memory_;
  std::vector<TensorMemory> outputs_;
  std::vector<bool> is_filled_;  // for each output
  int scratch_count_ = 0;
};

// `tensor` without the copies and conversions on top of it that change nothing.
const TensorView* withoutCopies(const TensorView* tensor);

}  // namespace tsfuser::segment
