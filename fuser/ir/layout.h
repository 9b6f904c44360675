#pragma once

// Strides and contiguity over symbolic sizes. contiguity.h has the same for plain integers.

#include "fuser/ir/tensor_view.h"

namespace tsfuser {

// The layout of a tensor with these strides. A contiguity flag is true where the expressions themselves show the axis
// to be dense, so it holds at every size. The axes that `is_broadcast` marks get a stride of 0 and no flag.
Layout layoutOf(const Indices& sizes, Indices strides, const std::vector<bool>& is_broadcast);

// Dense strides with the axes in `order`, from outermost in memory to innermost.
Indices stridesInOrder(const Indices& sizes, const std::vector<int>& order);

}  // namespace tsfuser
