#include "fuser/schedule/sizing.h"

namespace tsfuser::schedule {

int64_t powerOfTwoAbove(int64_t value) {
  int64_t power = 1;
  while (power < value) {
    power *= 2;
  }
  return power;
}

int64_t powerOfTwoBelow(int64_t value) {
  return value < 1 ? 1 : powerOfTwoAbove(value + 1) / 2;
}

int64_t sizeClass(const Index& size, int64_t least, int64_t most, int64_t growth) {
  if (size.isConstant()) {
    return size.constant();
  }
  int64_t bound = least;
  while (bound < size.hint() && bound <= most) {
    bound *= growth;
  }
  holds(allOf({bound == least ? 1 : size > bound / growth, bound > most ? 1 : size <= bound}));
  return bound;
}

}  // namespace tsfuser::schedule
