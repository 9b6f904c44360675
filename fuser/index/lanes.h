#pragma once

#include "fuser/index/index.h"

namespace tsfuser {

// `index` with `variable` set to `value`.
Index withValue(const Index& index, const Index& variable, const Index& value);

// The largest power of two, at most `most`, that divides `index` for all values of its variables. It guards the host
// expressions that it relies on.
int64_t powerOfTwoFactor(const Index& index, int64_t most);

// How many elements at a time may be moved as the variable `lane` runs through `address`: 1 unless they are
// consecutive, and otherwise the largest power of two, at most `most`, to which the first is aligned.
int64_t vectorWidth(const Index& address, const Index& lane, int64_t most);

}  // namespace tsfuser
