#pragma once

#include "fuser/ir/fusion.h"

namespace tsfuser {

// A tensor with a name, any number, for each of its axes.
struct NamedAxes {
  TensorView* tensor;
  std::vector<int> names;
};

// The product of `factors`, summed over every name that `result` does not have. Axes with the same name have the same
// size, or size 1 in different factors. A name that one factor has twice stands for its diagonal.
//
// The factors are multiplied from left to right. They and the result have the compute type of `dtype`, which is the
// type in which the matrix products among them are done.
TensorView* einsum(const std::vector<NamedAxes>& factors, const std::vector<int>& result, DataType dtype);

}  // namespace tsfuser
