#include "fuser/ops/reductions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ir/wrap_axis.h"

namespace tsfuser {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kLowHalf = 0xffffffff;

std::vector<bool> flagAxes(const Axes& axes, int rank) {
  std::vector<bool> flags(rank, false);
  for (const int axis : axes) {
    flags[wrapAxis(axis, rank)] = true;
  }
  return flags;
}

Indices pick(const Indices& values, const std::vector<bool>& flags) {
  Indices picked;
  for (size_t k = 0; k < values.size(); ++k) {
    if (flags[k]) {
      picked.push_back(values[k]);
    }
  }
  return picked;
}

Term keepIf(bool keep, const Term& reduced, const Axes& axes) {
  return keep ? restoreAxes(reduced, axes) : reduced;
}

Term reduceIn(DataType dtype, Op op, const Term& x, const Axes& axes, bool keep) {
  const Term operand = convert(x, dtype);
  return axes.empty() ? copy(operand) : keepIf(keep, reduce(op, axes, operand), axes);
}

DataType accumulatorType(const Term& x) {
  return isFloating(x.dtype()) ? computeType(x.dtype()) : DataType::Int64;
}

Term widened(const Term& x) {
  return convert(x, commonFloatingType({x}));
}

// Each element's row-major position among `axes`; a broadcast along the other axes.
Term positions(const Term& x, const Axes& axes) {
  const std::vector<bool> flags = flagAxes(axes, x->rank());
  Indices sizes = x->sizes();
  for (size_t k = 0; k < sizes.size(); ++k) {
    sizes[k] = flags[k] ? sizes[k] : 1;
  }
  return iota(sizes, [&](const Indices& at) { return flattenCoordinates(at, sizes); });
}

// `base` to a power whose derivative at 0 is not finite. No gradient passes there.
Term powAwayFromZero(const Term& base, double exponent) {
  const Term is_zero = eq(base, 0);
  return where(is_zero, exponent > 0 ? 0 : kInfinity, pow(where(is_zero, 1, base), exponent));
}

}  // namespace

Axes axesFrom(const Term& x, int first) {
  Axes axes(std::max(x->rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Index reducedCount(const Term& x, const Axes& axes) {
  return product(pick(x->sizes(), flagAxes(axes, x->rank())));
}

Term restoreAxes(const Term& reduced, const Axes& axes) {
  if (axes.empty()) {
    return reduced;
  }
  return broadcast(reduced, flagAxes(axes, reduced->rank() + static_cast<int>(axes.size())));
}

Term sum(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(accumulatorType(x), Op::Add, x, axes, keep);
}

Term prod(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(accumulatorType(x), Op::Mul, x, axes, keep);
}

Term max(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(computeType(x.dtype()), Op::Max, x, axes, keep);
}

Term min(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(computeType(x.dtype()), Op::Min, x, axes, keep);
}

Term any(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(DataType::Bool, Op::Or, x, axes, keep);
}

Term all(const Term& x, const Axes& axes, bool keep) {
  return reduceIn(DataType::Bool, Op::And, x, axes, keep);
}

Term mean(const Term& x, const Axes& axes, bool keep) {
  const Term total = sum(widened(x), axes, keep);
  return total / indexValue(reducedCount(x, axes), total.dtype());
}

Term logSumExp(const Term& x, const Axes& axes, bool keep) {
  const Term value = widened(x);
  const Term largest = detach(max(value, axes));
  const Term shift = where(isInf(largest), 0, largest);
  return keepIf(keep, log(sum(exp(value - restoreAxes(shift, axes)), axes)) + shift, axes);
}

Term vectorNorm(const Term& x, double order, const Axes& axes, bool keep) {
  const Term value = widened(x);
  if (order == 0) {
    return sum(where(ne(value, 0), 1, sign(value)), axes, keep);  // as in eager, it has a gradient, of zero
  }
  if (order == 1 || reducedCount(x, axes) == 1) {
    return sum(abs(value), axes, keep);
  }
  if (order == 2) {
    return deviation(sum(square(value), axes, keep));
  }
  if (std::isinf(order)) {
    return order > 0 ? max(abs(value), axes, keep) : min(abs(value), axes, keep);
  }
  const Term powers = order > 1 ? pow(abs(value), order) : powAwayFromZero(abs(value), order);
  return powAwayFromZero(sum(powers, axes, keep), 1 / order);
}

Term sumToSize(const Term& x, const Indices& sizes) {
  const Indices own = x->sizes();
  TSFUSER_CHECK(sizes.size() <= own.size(), "cannot sum {} of rank {} to rank {}", x->name(), own.size(), sizes.size());
  const int leading = static_cast<int>(own.size() - sizes.size());
  Axes axes;
  std::vector<bool> new_axes;
  for (int k = 0; k < static_cast<int>(own.size()); ++k) {
    const bool is_summed = k < leading || (sizes[k - leading] == 1 && own[k] != 1);
    if (is_summed) {
      axes.push_back(k);
    }
    if (k >= leading) {
      new_axes.push_back(is_summed);
    }
  }
  const Term total = sum(x, axes);
  return total->rank() == static_cast<int>(sizes.size()) ? total : Term(broadcast(total, new_axes));
}

// segment/one_pass_variance.cpp recognises this form.
Moments varianceMean(const Term& x, const Axes& axes, const Term& correction, bool keep) {
  const Term value = widened(x);
  const DataType dtype = value.dtype();
  const Term count = indexValue(reducedCount(x, axes), dtype);
  const Term average = mean(value, axes);
  // The sum of equal elements is rounded, so their mean is taken to be one of them. Their variance is then exactly 0.
  const Term largest = max(detach(value), axes);
  const Term fixed = where(eq(min(detach(value), axes), largest), largest, detach(average));
  // The squares are taken about a centre that no gradient passes, and corrected by a term whose value is zero. This is
  // exact to every order, and the two sums of the backward pass then do not wait for each other.
  const Term drift = where(isInf(average), 0, average - detach(average));
  const Term squares = sum(square(value - restoreAxes(fixed, axes)), axes) - count * square(drift);
  const Term variance = squares / clampMin(count - convert(correction, dtype), 0);
  return {keepIf(keep, variance, axes), keepIf(keep, fixed + drift, axes), keepIf(keep, fixed, axes),
          keepIf(keep, drift, axes)};
}

Term deviation(const Term& variance) {
  return applyFloating(Op::NormSqrt, {variance});
}

Term argMax(const Term& x, const Axes& axes, bool keep) {
  const Term value = convert(x, computeType(x.dtype()));
  const Term position = positions(x, axes);
  const Index count = reducedCount(x, axes);
  if (sizeOf(value.dtype()) <= sizeOf(DataType::Int32) && holds(count <= Index(kLowHalf))) {
    // One pass: the value is the high half of a key whose low half favours the earlier position.
    const Term order = isFloating(value.dtype()) ? applyBroadcasting(Op::OrderKey, {value}, DataType::Int32) : value;
    const Term key = convert(order, DataType::Int64) * (kLowHalf + 1) + (kLowHalf - position);
    return kLowHalf - (max(key, axes, keep) & kLowHalf);
  }
  const Term is_largest = eq(value, max(value, axes, true)) | isNan(value);
  return min(where(is_largest, position, std::numeric_limits<int64_t>::max()), axes, keep);
}

Term argMin(const Term& x, const Axes& axes, bool keep) {
  return argMax(isFloating(x.dtype()) ? -x : ~x, axes, keep);
}

Term isAt(const Term& x, const Axes& axes, const Term& position) {
  const bool is_short = holds(reducedCount(x, axes) <= Index(std::numeric_limits<int32_t>::max()));
  const DataType dtype = is_short ? DataType::Int32 : DataType::Int64;
  return eq(convert(positions(x, axes), dtype), convert(position, dtype));
}

Term elementAt(const Term& x, const Axes& axes, const Term& position, bool keep) {
  const Term is_chosen = isAt(x, axes, position);
  const Term total = convert(sum(where(is_chosen, x, 0), axes, keep), computeType(x.dtype()));
  if (!isFloating(x.dtype())) {
    return total;
  }
  // The sum turns -0 into +0. Taking it from a zero of the other sign mends that, and changes no gradient.
  const Term is_negative = any(is_chosen & signBit(x), axes, keep);
  return -(where(is_negative, convert(0.0, total.dtype()), convert(-0.0, total.dtype())) - total);
}

}  // namespace tsfuser
