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
  // The memory of an input, or that of the first output which holds `tensor`. Any other tensor gets a scratch buffer.
  const TensorMemory& of(const TensorView* tensor);
  // Whether a computed tensor has an output's memory, and so must be stored.
  bool isReturned(const TensorView* tensor) const;

  const GlobalBuffer* addScratch(DataType dtype, const Index& elements);

 private:
  std::deque<GlobalBuffer> buffers_;
  std::unordered_map<const TensorView*, TensorMemory> memory_;
  std::vector<TensorMemory> outputs_;
  int scratch_count_ = 0;
};

// `tensor` without the copies on top of it that change nothing.
const TensorView* withoutCopies(const TensorView* tensor);

}  // namespace tsfuser::segment
