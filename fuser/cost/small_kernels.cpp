#include "fuser/cost/small_kernels.h"

#include <unordered_set>

#include "fuser/index/index_context.h"

namespace tsfuser::cost {

bool hasFewPoints(const Index& points, int64_t limit) {
  constexpr int64_t kSlack = 8;
  std::unordered_set<Index> symbols;
  forEachPart(points, [&](const Index& part) {
    if (isKind(part, IndexKind::Symbol)) {
      symbols.insert(part);
    }
  });
  return symbols.size() < 2 ? holds(points <= limit) : points.hint() <= limit && holds(points <= kSlack * limit);
}

}  // namespace tsfuser::cost
