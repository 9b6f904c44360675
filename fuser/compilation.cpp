#include "fuser/compilation.h"

#include <algorithm>
#include <limits>

namespace tsfuser {

uint64_t packDivisor(int64_t divisor) {
  // a / divisor is (high 32 bits of a * multiplier, plus a) >> shift, by Granlund and Montgomery's method.
  const auto positive = static_cast<uint64_t>(std::clamp<int64_t>(divisor, 1, std::numeric_limits<int32_t>::max()));
  uint64_t shift = 0;
  while ((uint64_t{1} << shift) < positive) {
    ++shift;
  }
  const uint64_t multiplier = (((uint64_t{1} << shift) - positive) << 32) / positive + 1;
  return shift << 32 | multiplier;
}

}  // namespace tsfuser
