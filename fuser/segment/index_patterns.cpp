#include "fuser/segment/index_patterns.h"

#include <algorithm>

#include "fuser/index/polynomial.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

std::optional<size_t> axisOf(const IterationSpace& space, const Index& variable) {
  const auto& axes = space.axes();
  const auto found =
      std::find_if(axes.begin(), axes.end(), [&](const auto& axis) { return axis.variable == variable; });
  return found == axes.end() ? std::nullopt : std::optional<size_t>(found - axes.begin());
}

std::optional<AxisSplit> splitRemoving(const IterationSpace& space, const Index& division) {
  const Index& divisor = division.node()->operands[1];
  for (const auto& [scale, monomial] : hostMultiples(division.node()->operands[0])) {
    const std::optional<size_t> axis = axisOf(space, monomial);
    if (!axis || scale.lowest() < 1 || divisor % scale != 0) {
      continue;
    }
    const Index extent = space.axes()[*axis].extent;
    const Index inner = divisor / scale;
    if (inner.lowest() > 1 && extent % inner == 0 && (extent / inner).lowest() > 1) {
      return AxisSplit{*axis, extent / inner, inner};
    }
  }
  return std::nullopt;
}

// The coordinates along one axis, from `begin` to below `end`. A missing bound is the axis's own.
struct Interval {
  size_t axis;
  std::optional<Index> begin;
  std::optional<Index> end;
};

// Where `comparison` holds, if it compares one kept axis with a host expression.
std::optional<Interval> asInterval(const IterationSpace& space, const Index& comparison) {
  const bool is_equality = isKind(comparison, IndexKind::IsZero);
  if (comparison.isHost() || (!is_equality && !isKind(comparison, IndexKind::IsNegative))) {
    return std::nullopt;
  }
  const Index& difference = comparison.node()->operands[0];
  for (const auto& [scale, monomial] : hostMultiples(difference)) {
    const std::optional<size_t> axis = axisOf(space, monomial);
    if (!axis || space.axes()[*axis].is_reduced || (scale != 1 && scale != -1)) {
      continue;
    }
    const Index root = (scale * monomial - difference) * scale;
    if (!root.isHost()) {
      break;
    }
    if (is_equality) {
      return Interval{*axis, root, root + 1};
    }
    return scale == 1 ? Interval{*axis, std::nullopt, root} : Interval{*axis, root + 1, std::nullopt};
  }
  return std::nullopt;
}

}  // namespace

bool takesDigit(const Index& part) {
  return isDivision(part) && !part.isHost() && part.node()->operands[1].isHost() &&
         part.node()->operands[1].lowest() > 0;
}

std::optional<AxisSplit> findSplit(const IterationSpace& space, const Indices& indices) {
  std::optional<AxisSplit> split;
  for (size_t k = 0; k < indices.size() && !split && space.axes().size() < kMostSplitAxes; ++k) {
    forEachPart(indices[k], [&](const Index& part) {
      if (!split && takesDigit(part)) {
        split = splitRemoving(space, part);
      }
    });
  }
  return split;
}

void addBorders(const IterationSpace& space, const Index& condition, Borders& borders) {
  forEachPart(condition, [&](const Index& part) {
    if (const std::optional<Interval> interval = asInterval(space, part)) {
      Indices& known = borders[interval->axis];
      for (const std::optional<Index>& border : {interval->begin, interval->end}) {
        if (border && std::count(known.begin(), known.end(), *border) == 0) {
          known.push_back(*border);
        }
      }
    }
  });
}

double shareOfPoints(const IterationSpace& space, const Index& predicate) {
  std::map<size_t, std::pair<int64_t, int64_t>> ranges;
  for (const Index& conjunct : isKind(predicate, IndexKind::All) ? predicate.node()->operands : Indices{predicate}) {
    if (const std::optional<Interval> interval = asInterval(space, conjunct)) {
      const int64_t extent = space.axes()[interval->axis].extent.hint();
      auto& [begin, end] = ranges.try_emplace(interval->axis, 0, extent).first->second;
      begin = std::max(begin, interval->begin.value_or(0).hint());
      end = std::min(end, interval->end.value_or(extent).hint());
    }
  }
  double share = 1;
  for (const auto& [axis, range] : ranges) {
    const int64_t length = std::max<int64_t>(range.second - range.first, 1);
    share *= static_cast<double>(length) / static_cast<double>(space.axes()[axis].extent.hint());
  }
  return share;
}

}  // namespace tsfuser::segment
