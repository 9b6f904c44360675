#include "fuser/cost/scans.h"

namespace tsfuser::cost {

// A generated kernel gives a row to one block at most. So does PyTorch, unless there is only one row, which it spreads
// over the device. That takes two launches and keeps the neighbouring work apart, and a block can take about four steps
// along the row meanwhile.
bool isWorthGeneratingScan(const Index& rows, const Index& length) {
  constexpr int64_t kLongestLoneRow = 32768;
  return holds(anyOf({rows > 1, length <= kLongestLoneRow}));
}

}  // namespace tsfuser::cost
