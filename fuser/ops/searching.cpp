#include "fuser/ops/searching.h"

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"

namespace tsfuser {

// A bisection, written out for the longest row of its size class. A range that is empty early stays as it is.
Term searchSorted(TensorView* sorted, TensorView* values, bool is_after_equals) {
  constexpr int64_t kLongestNarrowRow = int64_t{1} << 30;  // the two ends of a range are added
  const Index length = sorted->sizes().back();
  const DataType dtype = holds(length < kLongestNarrowRow) ? DataType::Int32 : DataType::Int64;
  Term begin = expand(convert(0, dtype), values->sizes());
  Term end = indexValue(length, dtype);
  const Term last = indexValue(length - 1, dtype);
  for (int64_t covered = 0; holds(length > covered); covered = 2 * covered + 1) {
    const Term middle = shiftRight(begin + end, 1);
    const Term place = minimum(middle, last);
    const Term element = sorted->rank() == 1 ? indexSelect(sorted, 0, place) : gather(sorted, -1, place);
    // A NaN on either side sends the search on to the right.
    const Term is_bound = is_after_equals ? element > values : element >= values;
    begin = where(is_bound, begin, minimum(middle + 1, end));
    end = where(is_bound, middle, end);
  }
  return begin;
}

}  // namespace tsfuser
