#include "fuser/index/lanes.h"

#include "fuser/index/polynomial.h"

namespace tsfuser {

Index withValue(const Index& index, const Index& variable, const Index& value) {
  return substitute(index, [&](const Index& leaf) { return leaf == variable ? value : leaf; });
}

int64_t powerOfTwoFactor(const Index& index, int64_t most) {
  const std::vector<HostMultiple> parts = hostMultiples(index);
  const auto divides = [&](int64_t factor) {
    Indices conditions;
    for (const HostMultiple& part : parts) {
      conditions.push_back(equal(part.scale % factor, 0));
    }
    return holds(allOf(conditions));
  };
  // Sizes that change are either multiples of the most or are taken as they are seen, which keeps variants few.
  if (most <= 1 || divides(most)) {
    return std::max<int64_t>(most, 1);
  }
  for (const HostMultiple& part : parts) {
    while (part.scale % most != 0) {
      most /= 2;
    }
  }
  return most;
}

int64_t vectorWidth(const Index& address, const Index& lane, int64_t most) {
  const Index first = address - lane;
  return dependsOn(first, lane) ? 1 : powerOfTwoFactor(first, most);
}

}  // namespace tsfuser
