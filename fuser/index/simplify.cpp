// The rules for division and for conditions. Those for sums and products are in polynomial.cpp.

#include <algorithm>

#include "fuser/error.h"
#include "fuser/index/bounds.h"
#include "fuser/index/polynomial.h"

namespace tsfuser {
namespace {

Index make(IndexKind kind, Indices operands) {
  const auto symbolic = std::find_if(operands.begin(), operands.end(), [](const Index& x) { return !x.isConstant(); });
  if (symbolic == operands.end()) {
    const int64_t values[] = {operands.front().constant(), operands.back().constant()};
    return evaluateNode(kind, 0, nullptr, values, operands.size());
  }
  IndexContext* context = symbolic->node()->context;
  IndexNode node;
  node.kind = kind;
  node.operands = std::move(operands);
  return context->intern(std::move(node));
}

// index = high * unit + low, where low is from 0 to below unit, and divisor = unit * reduced_divisor.
struct Digits {
  Index high;
  Index unit;
  Index low;
  Index reduced_divisor;
};

std::optional<Digits> splitDigits(const Index& index, const Index& divisor) {
  const std::vector<Summand> divisor_terms = termsOf(divisor);
  if (divisor_terms.size() != 1) {
    return std::nullopt;
  }
  for (const Summand& term : termsOf(index)) {
    const Summand common = commonFactor(term, divisor_terms[0]);
    const Index unit = sumOf({common});
    if (term.factors.empty() || unit == 1 || unit == divisor || unit.lowest() < 1) {
      continue;
    }
    const auto [high, low] = takeMultiples(index, unit);
    if (isSurelyWithin(low, unit)) {
      return Digits{high, unit, low, sumOf({*divideExactly(divisor_terms[0], common)})};
    }
  }
  return std::nullopt;
}

// For x % (divisor * k) with k positive, k.
std::optional<Index> wrapsAtMultiple(const Index& index, const Index& divisor) {
  if (!isKind(index, IndexKind::Remainder)) {
    return std::nullopt;
  }
  const auto [times, rest] = takeMultiples(index.node()->operands[1], divisor);
  return rest == 0 && times.lowest() > 0 ? std::optional(times) : std::nullopt;
}

// Drops the low digits, which cannot change the sign: 8 * i + lane - 64 is negative when i - 8 is.
Index dropLowDigits(const Index& index) {
  const std::vector<Summand> terms = termsOf(index);
  for (const Summand& term : terms) {
    Summand unit{std::abs(term.coefficient), {}};
    for (const Summand& other : terms) {
      if (!other.factors.empty() && std::abs(other.coefficient) >= std::abs(term.coefficient)) {
        unit = commonFactor(unit, other);
      }
    }
    if (!term.factors.empty() && unit.coefficient > 1) {
      const auto [high, low] = takeMultiples(index, unit.coefficient);
      if (low.lowest() >= 0 && low.highest() < unit.coefficient) {
        return dropLowDigits(high);
      }
    }
  }
  return index;
}

// Whether a huge constant and the other terms of a sum may have one sign, and so overflow together.
bool mayOverflow(const Index& index) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  const int64_t constant = isKind(index, IndexKind::Sum) ? index.node()->constant : 0;
  if (constant > -kHuge && constant < kHuge) {
    return false;
  }
  const Index rest = index - constant;
  return constant > 0 ? rest.highest() > 0 : rest.lowest() < 0;
}

Index isNegative(const Index& index) {
  TSFUSER_SUPPORT(!mayOverflow(index), "a size or index overflows 64 bits");
  if (isSurelyNegative(index)) {
    return 1;
  }
  return isSurelyNonNegative(index) ? 0 : make(IndexKind::IsNegative, {dropLowDigits(index)});
}

Index quotientOf(const Index& a, const Index& b) {
  if (a == 0 || b == 1) {
    return a;
  }
  if ((a.isConstant() && b.isConstant()) || b.lowest() < 1) {
    return make(IndexKind::Divide, {a, b});
  }
  const auto [quotient, rest] = takeMultiples(a, b);
  if (isSurelyWithin(rest, b)) {
    return quotient;
  }
  if (const std::optional<Digits> digits = splitDigits(rest, b)) {
    return quotient + digits->high / digits->reduced_divisor;
  }
  if (isKind(rest, IndexKind::Divide) && rest.node()->operands[1].lowest() > 0) {
    return quotient + rest.node()->operands[0] / (rest.node()->operands[1] * b);
  }
  if (const std::optional<Index> times = wrapsAtMultiple(rest, b)) {
    return quotient + rest.node()->operands[0] / b % *times;
  }
  return quotient + make(IndexKind::Divide, {rest, b});
}

Index remainderOf(const Index& a, const Index& b) {
  if (a == 0 || b == 1) {
    return 0;
  }
  if ((a.isConstant() && b.isConstant()) || b.lowest() < 1) {
    return make(IndexKind::Remainder, {a, b});
  }
  const Index rest = takeMultiples(a, b).rest;
  if (isSurelyWithin(rest, b)) {
    return rest;
  }
  if (const std::optional<Digits> digits = splitDigits(rest, b)) {
    return digits->high % digits->reduced_divisor * digits->unit + digits->low;
  }
  if (wrapsAtMultiple(rest, b)) {
    return rest.node()->operands[0] % b;
  }
  return make(IndexKind::Remainder, {rest, b});
}

}  // namespace

Index operator/(const Index& a, const Index& b) {
  return remembered(quotientOf, a, b);
}

Index operator%(const Index& a, const Index& b) {
  return remembered(remainderOf, a, b);
}

Index ceilDiv(const Index& a, const Index& b) {
  return remembered([](const Index& x, const Index& y) { return (x + y - 1) / y; }, a, b);
}

Index minOf(const Index& a, const Index& b) {
  if (a.highest() <= b.lowest() || b.highest() <= a.lowest()) {
    return a.highest() <= b.lowest() ? a : b;
  }
  if (isSurelyNonNegative(b - a)) {
    return a;
  }
  return isSurelyNonNegative(a - b) ? b : make(IndexKind::Min, {a, b});
}

Index maxOf(const Index& a, const Index& b) {
  const Index least = minOf(a, b);
  if (least == a || least == b) {
    return least == a ? b : a;
  }
  return make(IndexKind::Max, {a, b});
}

Index operator<(const Index& a, const Index& b) {
  // Ranges come first, as the difference from a huge constant (a slice's open end) could overflow.
  if (a.isConstant() && b.isConstant()) {
    return a.constant() < b.constant() ? 1 : 0;
  }
  if (a.highest() < b.lowest() || a.lowest() >= b.highest()) {
    return a.highest() < b.lowest() ? 1 : 0;
  }
  return remembered([](const Index& x, const Index& y) { return isNegative(x - y); }, a, b);
}

Index operator>(const Index& a, const Index& b) {
  return b < a;
}

Index operator<=(const Index& a, const Index& b) {
  return negation(b < a);
}

Index operator>=(const Index& a, const Index& b) {
  return negation(a < b);
}

Index equal(const Index& a, const Index& b) {
  if (a == b || a.highest() < b.lowest() || b.highest() < a.lowest()) {
    return a == b ? 1 : 0;
  }
  const Index difference = a - b;
  if (difference == 0 || isSurelyNegative(difference) || isSurelyNegative(-difference)) {
    return difference == 0 ? 1 : 0;
  }
  if (isKind(difference, IndexKind::IsNegative)) {
    return isNegative(-difference.node()->operands[0] - 1);
  }
  return make(IndexKind::IsZero, {termsOf(difference).back().coefficient < 0 ? -difference : difference});
}

Index negation(const Index& condition) {
  if (isKind(condition, IndexKind::IsZero)) {
    const Index& tested = condition.node()->operands[0];
    if (tested.lowest() == 0 && tested.highest() == 1) {
      return tested;
    }
  }
  return equal(condition, 0);
}

Index allOf(const Indices& conditions) {
  Indices parts;
  for (const Index& condition : conditions) {
    if (condition == 0) {
      return 0;
    }
    if (isKind(condition, IndexKind::All)) {
      parts.insert(parts.end(), condition.node()->operands.begin(), condition.node()->operands.end());
    } else if (!condition.isConstant()) {
      parts.push_back(condition);
    }
  }
  std::sort(parts.begin(), parts.end(), [](const Index& a, const Index& b) { return a.node()->id < b.node()->id; });
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  if (parts.size() < 2) {
    return parts.empty() ? 1 : parts[0];
  }
  return make(IndexKind::All, std::move(parts));
}

Index anyOf(const Indices& conditions) {
  Indices negated;
  std::transform(conditions.begin(), conditions.end(), std::back_inserter(negated), negation);
  return negation(allOf(negated));
}

}  // namespace tsfuser
