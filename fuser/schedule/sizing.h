#pragma once

#include "fuser/index/index.h"

namespace tsfuser::schedule {

constexpr int64_t divideUp(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// The least power of two that is at least `value`, and the greatest that is at most `value`; at least 1.
int64_t powerOfTwoAbove(int64_t value);
int64_t powerOfTwoBelow(int64_t value);

// `size` if it is a constant. Otherwise the least of `least` times a power of `growth` that is as large, guarded so
// that it stays the answer; all sizes above `most` get the same answer, which is then above `most` but no bound.
int64_t sizeClass(const Index& size, int64_t least, int64_t most, int64_t growth = 2);

}  // namespace tsfuser::schedule
