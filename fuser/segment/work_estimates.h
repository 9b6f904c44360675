#pragma once

#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

// What it takes to compute a tensor from memory, for the inputs at hand. A long reduction or a scatter on the way
// counts as memory. Work that several tensors need is shared out among them, so that none of it counts twice.
struct WorkEstimate {
  double instructions = 0;  // for each element
  double bytes = 0;         // that are read, for the whole tensor
  // Of the instructions, those that only choose among the parts of a cat.
  double choosing = 0;
  // The expressions on all paths to it. The count stops just above kTrivialExpressions.
  int64_t expressions = 0;
  // How many shifted reads of one tensor it combines, as a stencil does, since the last 16-bit value on the way.
  int64_t taps = 0;

  // The longest reduction that it is, or that it is elementwise work on: log(sum) is as small as the sum. A short
  // second stage of a large reduction counts as such work.
  const TensorView* reduction = nullptr;

  // The strides and the element size of the largest input behind it, as they are seen through the views on the way.
  std::vector<double> strides;
  int64_t element_bytes = 0;
  double largest_input_bytes = 0;

  bool isTrivial() const;
};

using WorkEstimates = std::unordered_map<const TensorView*, WorkEstimate>;

// `live` has each tensor after its operands.
WorkEstimates estimateWork(const Tensors& live);

// Whether `expr` is a Where whose condition depends on the coordinates alone, as in a cat or a write to a slice.
bool choosesByPosition(const Expr& expr);
// The condition of such a Where at `coordinates`.
Index positionCondition(const Expr& where, const Indices& coordinates);

}  // namespace tsfuser::segment
