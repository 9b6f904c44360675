#pragma once

#include <string>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// `t2 float[i{n0}:BIDx, r{128}, b{1}] shared at 1`: the loops with their types (iteration, reduction, broadcast), sizes
// and parallel types, the memory if it is shared, and the computeAt position if there is one.
std::string toString(const TensorView& tensor);

// The inputs, one line for each live tensor, and the outputs.
std::string toString(const Fusion& fusion);

}  // namespace tsfuser
