#include "fuser/index/bounds.h"

#include <algorithm>

namespace tsfuser {
namespace {

struct Range {
  int64_t lowest = -kUnbounded;
  int64_t highest = kUnbounded;
};

Range rangeOf(const Index& index) {
  return {index.lowest(), index.highest()};
}

bool isUnbounded(int64_t value) {
  return value >= kUnbounded || value <= -kUnbounded;
}

int64_t saturatingProduct(int64_t a, int64_t b) {
  int64_t result = 0;
  if (a != 0 && b != 0 && (isUnbounded(a) || isUnbounded(b) || __builtin_mul_overflow(a, b, &result))) {
    return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
  }
  return result;
}

// `unknown` is the infinity that is safe for this end of a range.
int64_t saturatingSum(int64_t a, int64_t b, int64_t unknown) {
  int64_t result = 0;
  return isUnbounded(a) || isUnbounded(b) || __builtin_add_overflow(a, b, &result) ? unknown : result;
}

Range times(const Range& a, const Range& b) {
  const auto [lowest, highest] =
      std::minmax({saturatingProduct(a.lowest, b.lowest), saturatingProduct(a.lowest, b.highest),
                   saturatingProduct(a.highest, b.lowest), saturatingProduct(a.highest, b.highest)});
  return {lowest, highest};
}

Range quotientRange(const Range& a, const Range& divisor) {
  if (divisor.lowest < 0) {
    return {};
  }
  const int64_t least = std::max<int64_t>(divisor.lowest, 1);
  const auto divide = [](int64_t x, int64_t y) { return isUnbounded(x) ? x : (Index(x) / y).constant(); };
  Range result{divide(a.lowest, a.lowest < 0 ? least : divisor.highest),
               divide(a.highest, a.highest < 0 ? divisor.highest : least)};
  if (divisor.lowest == 0) {
    result = {std::min<int64_t>(result.lowest, 0), std::max<int64_t>(result.highest, 0)};
  }
  return result;
}

Range remainderRange(const Range& a, const Range& divisor) {
  if (divisor.lowest < 0) {
    return {};
  }
  const int64_t below = isUnbounded(divisor.highest) ? kUnbounded : std::max<int64_t>(divisor.highest - 1, 0);
  return {0, a.lowest >= 0 ? std::min(a.highest, below) : below};
}

Range rangeOf(const IndexNode& node) {
  const Indices& operands = node.operands;
  switch (node.kind) {
    case IndexKind::Symbol:
      return {node.lowest, node.highest};
    case IndexKind::Variable:
      return remainderRange({}, {0, operands[0].highest()});
    case IndexKind::Sum: {
      Range sum{node.constant, node.constant};
      for (size_t k = 0; k < operands.size(); ++k) {
        const Range term = times(rangeOf(operands[k]), {node.coefficients[k], node.coefficients[k]});
        sum = {saturatingSum(sum.lowest, term.lowest, -kUnbounded),
               saturatingSum(sum.highest, term.highest, kUnbounded)};
      }
      return sum;
    }
    case IndexKind::Product: {
      Range result{1, 1};
      for (const Index& factor : operands) {
        result = times(result, rangeOf(factor));
      }
      return result;
    }
    case IndexKind::Divide:
      return quotientRange(rangeOf(operands[0]), rangeOf(operands[1]));
    case IndexKind::Remainder:
      return remainderRange(rangeOf(operands[0]), rangeOf(operands[1]));
    case IndexKind::Min:
      return {std::min(operands[0].lowest(), operands[1].lowest()),
              std::min(operands[0].highest(), operands[1].highest())};
    case IndexKind::Max:
      return {std::max(operands[0].lowest(), operands[1].lowest()),
              std::max(operands[0].highest(), operands[1].highest())};
    default:
      return {0, 1};
  }
}

std::optional<Index> bound(const Index& index, bool upper);

std::optional<Index> boundOfSum(const IndexNode& sum, bool upper) {
  Index total = sum.constant;
  for (size_t k = 0; k < sum.operands.size(); ++k) {
    const std::optional<Index> term = bound(sum.operands[k], upper == (sum.coefficients[k] > 0));
    if (!term) {
      return std::nullopt;
    }
    total = total + *term * sum.coefficients[k];
  }
  return total;
}

std::optional<Index> boundOfProduct(const IndexNode& node, bool upper) {
  Index total = 1;
  for (const Index& factor : node.operands) {
    const std::optional<Index> part = factor.lowest() >= 0 ? bound(factor, upper) : std::nullopt;
    if (!part) {
      return std::nullopt;
    }
    total = total * (upper || part->lowest() >= 0 ? *part : Index(0));
  }
  return total;
}

std::optional<Index> bound(const Index& index, bool upper) {
  if (index.isHost()) {
    return index;
  }
  const IndexNode& node = *index.node();
  const bool divides = node.operands.size() == 2 && node.operands[1].isHost() && node.operands[1].lowest() > 0;
  if (node.kind == IndexKind::Sum) {
    return boundOfSum(node, upper);
  }
  if (node.kind == IndexKind::Product) {
    return boundOfProduct(node, upper);
  }
  if (node.kind == IndexKind::Variable && upper) {
    return node.operands[0] - 1;
  }
  if (node.kind == IndexKind::Remainder && upper && divides && !node.operands[1].isConstant()) {
    return node.operands[1] - 1;
  }
  if (node.kind == IndexKind::Divide && divides) {
    const std::optional<Index> dividend = bound(node.operands[0], upper);
    return dividend ? std::optional(*dividend / node.operands[1]) : std::nullopt;
  }
  const int64_t numeric = upper ? node.highest : node.lowest;
  return isUnbounded(numeric) ? std::nullopt : std::optional<Index>(numeric);
}

}  // namespace

void computeRange(IndexNode& node) {
  const Range range = rangeOf(node);
  node.lowest = std::max(range.lowest, -kUnbounded);
  node.highest = range.highest;
}

std::optional<Index> upperBound(const Index& index) {
  return bound(index, true);
}

std::optional<Index> lowerBound(const Index& index) {
  return bound(index, false);
}

bool isSurelyNegative(const Index& index) {
  if (index.highest() < 0 || index.lowest() >= 0) {
    return index.highest() < 0;
  }
  const std::optional<Index> most = upperBound(index);
  return most && most->highest() < 0;
}

bool isSurelyNonNegative(const Index& index) {
  if (index.highest() < 0 || index.lowest() >= 0) {
    return index.lowest() >= 0;
  }
  const std::optional<Index> least = lowerBound(index);
  return least && least->lowest() >= 0;
}

bool isSurelyWithin(const Index& index, const Index& extent) {
  return isSurelyNonNegative(index) && isSurelyNegative(index - extent);
}

}  // namespace tsfuser
