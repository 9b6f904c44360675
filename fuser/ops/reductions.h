#pragma once

// Reductions over `axes`, which may count from the end. With `keep`, each stays as a broadcast axis. Over no axes,
// each element is reduced on its own. 16-bit floats are reduced in Float.

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

using Axes = std::vector<int>;

// The axes from `first` to the last of `x`.
Axes axesFrom(const Term& x, int first = 0);
// How many elements of `x` go into each result.
Index reducedCount(const Term& x, const Axes& axes);
// Puts broadcast axes back where a reduction took `axes` away.
Term restoreAxes(const Term& reduced, const Axes& axes);

// Bool and the integers are summed and multiplied in Int64.
Term sum(const Term& x, const Axes& axes, bool keep = false);
Term prod(const Term& x, const Axes& axes, bool keep = false);
// These pass NaN on, and share the gradient among ties or among NaNs.
Term max(const Term& x, const Axes& axes, bool keep = false);
Term min(const Term& x, const Axes& axes, bool keep = false);
Term any(const Term& x, const Axes& axes, bool keep = false);
Term all(const Term& x, const Axes& axes, bool keep = false);
Term mean(const Term& x, const Axes& axes, bool keep = false);
Term logSumExp(const Term& x, const Axes& axes, bool keep = false);
// The gradient of the norm of a zero vector is zero.
Term vectorNorm(const Term& x, double order, const Axes& axes, bool keep = false);
// Sums over the axes along which a tensor of `sizes` would be broadcast to `x`.
Term sumToSize(const Term& x, const Indices& sizes);

struct Moments {
  Term variance;
  Term mean;
  // The mean is their sum. The centre has its value and passes no gradient, and the drift is 0 and passes all of it.
  Term centre;
  Term drift;
};
// In two passes, which the segmenter may make one. The squares are divided by the count less `correction`, or by 0 if
// that is negative.
Moments varianceMean(const Term& x, const Axes& axes, const Term& correction = 1, bool keep = false);
// The root of a variance, with no gradient where that is zero.
Term deviation(const Term& variance);

// The row-major position among `axes` of the first greatest or least element. A NaN beats any number.
Term argMax(const Term& x, const Axes& axes, bool keep = false);
Term argMin(const Term& x, const Axes& axes, bool keep = false);
// True for the element at `position`, which is in range and has kept its axes.
Term isAt(const Term& x, const Axes& axes, const Term& position);
// That element. It alone gets the gradient.
Term elementAt(const Term& x, const Axes& axes, const Term& position, bool keep = false);

}  // namespace tsfuser
