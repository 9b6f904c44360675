#pragma once

#include "fuser/ir/library_call.h"

namespace tsfuser {

// The library function that inverts the index of a scatter. Its first operand is a vector of keys, which lie below a
// known count. It has three results:
//  - the keys in rising order;
//  - as Int64, the position that each of those had;
//  - as Int64, the number of keys below each bound from 0 to that count.
class IndexSort final : public LibraryFunction {
 public:
  enum class Method : uint8_t {
    Counting,  // for Int32 keys. Equal ones come in any order.
    Stable,    // Equal keys keep the order of their positions. A second operand, of the keys' type, lists the bounds.
  };

  explicit IndexSort(Method way) : LibraryFunction("sort"), method(way) {}

  const Method method;
};

}  // namespace tsfuser
