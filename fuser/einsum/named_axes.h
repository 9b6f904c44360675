#pragma once

// Tensors whose axes have names, and their products in pairs.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// A name is any number.
using AxisNames = std::vector<int>;

struct NamedAxes {
  TensorView* tensor;
  AxisNames names;
};

bool hasName(const AxisNames& names, int name);
size_t positionOfName(const AxisNames& names, int name);
AxisNames joinNames(std::initializer_list<AxisNames> parts);
// Those of `names` that `others` has too, and those that it lacks.
AxisNames namesIn(const AxisNames& names, const AxisNames& others);
AxisNames namesOutside(const AxisNames& names, const AxisNames& others);

Indices sizesOf(const NamedAxes& factor, const AxisNames& names);

// The same elements with each name once, and without the axes of size 1, which only broadcast.
NamedAxes simplified(NamedAxes factor);
// `factor` with its axes in the order of `names`, and an axis of size 1 for each name that it lacks.
TensorView* arranged(const NamedAxes& factor, const AxisNames& names);
// Sums over the names that are not `needed`.
NamedAxes summed(const NamedAxes& factor, const AxisNames& needed);
// The product of two simplified factors, summed over the names that are not `needed`. It is generated code or a matrix
// product in `dtype`.
NamedAxes multiply(NamedAxes left, NamedAxes right, const AxisNames& needed, DataType dtype);

}  // namespace tsfuser
