#pragma once

#include "fuser/ir/library_call.h"

namespace tsfuser {

// The library function that inverts the index of a scatter. Its operands are two vectors of one integer type: the keys,
// and some bounds. It has three results:
//  - the keys in rising order;
//  - as Int64, the position that each of those had, with equal keys in the order of their positions;
//  - as Int64, the number of keys below each bound.
class IndexSort final : public LibraryFunction {
 public:
  IndexSort() : LibraryFunction("sort") {}
};

}  // namespace tsfuser
