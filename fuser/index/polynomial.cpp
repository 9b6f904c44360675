#include "fuser/index/polynomial.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "fuser/error.h"

namespace tsfuser {
namespace {

bool isOlder(const Index& a, const Index& b) {
  return a.node()->id < b.node()->id;
}

int64_t checkedProduct(int64_t a, int64_t b) {
  int64_t result = 0;
  TSFUSER_SUPPORT(!__builtin_mul_overflow(a, b, &result), "a size or index overflows 64 bits");
  return result;
}

int64_t checkedSum(int64_t a, int64_t b) {
  int64_t result = 0;
  TSFUSER_SUPPORT(!__builtin_add_overflow(a, b, &result), "a size or index overflows 64 bits");
  return result;
}

Indices factorsOf(const Index& monomial) {
  return isKind(monomial, IndexKind::Product) ? monomial.node()->operands : Indices{monomial};
}

Index monomialOf(const Indices& factors) {
  if (factors.size() == 1) {
    return factors[0];
  }
  IndexNode node;
  node.kind = IndexKind::Product;
  node.operands = factors;
  return factors[0].node()->context->intern(std::move(node));
}

Summand times(const Summand& a, const Summand& b) {
  Summand result{checkedProduct(a.coefficient, b.coefficient), {}};
  std::merge(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), std::back_inserter(result.factors),
             isOlder);
  return result;
}

std::vector<Summand> times(const std::vector<Summand>& a, const std::vector<Summand>& b) {
  std::vector<Summand> result;
  for (const Summand& left : a) {
    for (const Summand& right : b) {
      result.push_back(times(left, right));
    }
  }
  return result;
}

// Adds like terms, and drops those that cancel.
std::vector<Summand> collect(std::vector<Summand> terms) {
  std::sort(terms.begin(), terms.end(), [](const Summand& a, const Summand& b) {
    return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                        isOlder);
  });
  for (size_t k = 1; k < terms.size(); ++k) {
    if (terms[k - 1].factors == terms[k].factors) {
      terms[k].coefficient = checkedSum(std::exchange(terms[k - 1].coefficient, 0), terms[k].coefficient);
    }
  }
  terms.erase(std::remove_if(terms.begin(), terms.end(), [](const Summand& term) { return term.coefficient == 0; }),
              terms.end());
  return terms;
}

bool contains(const std::vector<Summand>& terms, const Summand& wanted) {
  return std::any_of(terms.begin(), terms.end(), [&](const Summand& term) {
    return term.coefficient == wanted.coefficient && term.factors == wanted.factors;
  });
}

bool containsAll(const std::vector<Summand>& terms, const std::vector<Summand>& wanted) {
  return std::all_of(wanted.begin(), wanted.end(), [&](const Summand& term) { return contains(terms, term); });
}

void add(std::vector<Summand>& terms, const std::vector<Summand>& more, int64_t sign) {
  for (const Summand& term : more) {
    terms.push_back({checkedProduct(term.coefficient, sign), term.factors});
  }
}

bool hasDivision(const Summand& term) {
  return std::any_of(term.factors.begin(), term.factors.end(), isDivision);
}

// Replaces scale * (remainder + n * high) by scale * whole, if the divisions of scale * n * high stand in `terms`.
bool joinDigit(std::vector<Summand>& terms, const Summand& scale, const Index& remainder, const Index& high,
               const std::function<Index()>& whole) {
  const std::vector<Summand> partner =
      collect(times(times({scale}, termsOf(remainder.node()->operands[1])), termsOf(high)));
  std::vector<Summand> divisions;
  std::copy_if(partner.begin(), partner.end(), std::back_inserter(divisions), hasDivision);
  if (divisions.empty() || !containsAll(terms, divisions)) {
    return false;
  }
  add(terms, partner, -1);
  add(terms, {times(scale, {1, {remainder}})}, -1);
  add(terms, times({scale}, termsOf(whole())), 1);
  terms = collect(std::move(terms));
  return true;
}

// x % n + n * (x / n) is x, and x % n + n * (x / n % m) is x % (n * m). These two rules index a merge of contiguous
// axes directly: a gap in the strides, a broadcast, an offset or another order leaves the digits apart.
bool joinDigits(std::vector<Summand>& terms) {
  if (std::count_if(terms.begin(), terms.end(), hasDivision) < 2) {
    return false;
  }
  std::vector<std::pair<Index, Summand>> remainders;
  for (const Summand& term : terms) {
    for (const Index& factor : term.factors) {
      if (isKind(factor, IndexKind::Remainder) && factor.node()->operands[1].lowest() > 0) {
        remainders.emplace_back(factor, *divideExactly(term, {1, {factor}}));
      }
    }
  }
  for (const auto& [remainder, scale] : remainders) {
    const Index x = remainder.node()->operands[0];
    const Index n = remainder.node()->operands[1];
    const Index quotient = x / n;
    if (joinDigit(terms, scale, remainder, quotient, [&] { return x; })) {
      return true;
    }
    for (const auto& other : remainders) {
      const Index m = other.first.node()->operands[1];
      if (other.first != remainder && quotient % m == other.first &&
          joinDigit(terms, scale, remainder, other.first, [&] { return x % (n * m); })) {
        return true;
      }
    }
  }
  return false;
}

Index interned(IndexNode sum) {
  if (sum.operands.empty()) {
    return sum.constant;
  }
  if (sum.operands.size() == 1 && sum.coefficients[0] == 1 && sum.constant == 0) {
    return sum.operands[0];
  }
  IndexContext* context = sum.operands[0].node()->context;
  return context->intern(std::move(sum));
}

// constant + coefficients . operands, unless several of its terms hold a division. No digits can join then, so this
// gives what sumOf would, with far fewer allocations. Most sums are of this kind.
std::optional<Index> plainSum(int64_t constant, const int64_t* coefficients, const Index* operands, size_t count) {
  thread_local std::vector<std::pair<Index, int64_t>> terms;
  terms.clear();
  for (size_t k = 0; k < count; ++k) {
    const Index& operand = operands[k];
    if (operand.isConstant()) {
      constant = checkedSum(constant, checkedProduct(coefficients[k], operand.constant()));
    } else if (const IndexNode& node = *operand.node(); node.kind != IndexKind::Sum) {
      terms.emplace_back(operand, coefficients[k]);
    } else {
      constant = checkedSum(constant, checkedProduct(coefficients[k], node.constant));
      for (size_t n = 0; n < node.operands.size(); ++n) {
        terms.emplace_back(node.operands[n], checkedProduct(coefficients[k], node.coefficients[n]));
      }
    }
  }
  const auto factorsIn = [](const Index& monomial) {
    const Indices& parts = monomial.node()->operands;
    return isKind(monomial, IndexKind::Product) ? std::pair(parts.data(), parts.data() + parts.size())
                                                : std::pair(&monomial, &monomial + 1);
  };
  const auto divides = [&](const auto& term) {
    const auto [first, end] = factorsIn(term.first);
    return std::any_of(first, end, isDivision);
  };
  if (std::count_if(terms.begin(), terms.end(), divides) > 1) {
    return std::nullopt;
  }
  std::sort(terms.begin(), terms.end(), [&](const auto& a, const auto& b) {
    const auto [first, end] = factorsIn(a.first);
    const auto [other_first, other_end] = factorsIn(b.first);
    return std::lexicographical_compare(first, end, other_first, other_end, isOlder);
  });
  IndexNode sum;
  sum.constant = constant;
  sum.operands.reserve(terms.size());
  sum.coefficients.reserve(terms.size());
  for (size_t k = 0; k < terms.size(); ++k) {
    if (k + 1 < terms.size() && terms[k + 1].first == terms[k].first) {
      terms[k + 1].second = checkedSum(terms[k + 1].second, terms[k].second);
    } else if (terms[k].second != 0) {
      sum.operands.push_back(terms[k].first);
      sum.coefficients.push_back(terms[k].second);
    }
  }
  return interned(std::move(sum));
}

}  // namespace

std::vector<Summand> termsOf(const Index& index) {
  if (index.isConstant()) {
    return index.constant() == 0 ? std::vector<Summand>{} : std::vector<Summand>{{index.constant(), {}}};
  }
  if (!isKind(index, IndexKind::Sum)) {
    return {{1, factorsOf(index)}};
  }
  const IndexNode& sum = *index.node();
  std::vector<Summand> terms;
  terms.reserve(sum.operands.size() + 1);
  if (sum.constant != 0) {
    terms.push_back({sum.constant, {}});
  }
  for (size_t k = 0; k < sum.operands.size(); ++k) {
    terms.push_back({sum.coefficients[k], factorsOf(sum.operands[k])});
  }
  return terms;
}

Index sumOf(const std::vector<Summand>& terms) {
  // Joining stops by itself on all that has been seen; the bound makes sure of it.
  constexpr int kMostJoins = 32;
  std::vector<Summand> collected = collect(terms);
  for (int joins = 0; joins < kMostJoins && joinDigits(collected); ++joins) {
  }
  IndexNode sum;
  for (const Summand& term : collected) {
    const Index monomial = term.factors.empty() ? Index(1) : monomialOf(term.factors);
    if (monomial.isConstant()) {
      sum.constant = checkedSum(sum.constant, checkedProduct(term.coefficient, monomial.constant()));
    } else {
      sum.operands.push_back(monomial);
      sum.coefficients.push_back(term.coefficient);
    }
  }
  return interned(std::move(sum));
}

Summand commonFactor(const Summand& a, const Summand& b) {
  Summand result{std::gcd(a.coefficient, b.coefficient), {}};
  std::set_intersection(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                        std::back_inserter(result.factors), isOlder);
  return result;
}

std::optional<Summand> divideExactly(const Summand& dividend, const Summand& divisor) {
  const Indices& have = dividend.factors;
  const Indices& need = divisor.factors;
  // The least integer over -1 traps, and so does its remainder.
  const bool negates = divisor.coefficient == -1;
  if ((!negates && dividend.coefficient % divisor.coefficient != 0) ||
      !std::includes(have.begin(), have.end(), need.begin(), need.end(), isOlder)) {
    return std::nullopt;
  }
  Summand result{negates ? checkedProduct(dividend.coefficient, -1) : dividend.coefficient / divisor.coefficient, {}};
  std::set_difference(have.begin(), have.end(), need.begin(), need.end(), std::back_inserter(result.factors), isOlder);
  return result;
}

Multiples takeMultiples(const Index& index, const Index& divisor) {
  const std::vector<Summand> unit = termsOf(divisor);
  std::vector<Summand> rest = termsOf(index);
  std::vector<Summand> quotient;
  for (const Summand& term : termsOf(index)) {
    std::optional<Summand> scale = divideExactly(term, unit.back());
    if (term.factors.empty() && divisor.isConstant()) {
      scale = Summand{(Index(term.coefficient) / divisor).constant(), {}};
    } else if (!scale || !containsAll(rest, times({*scale}, unit))) {
      continue;
    }
    add(rest, times({*scale}, unit), -1);
    rest = collect(std::move(rest));
    quotient.push_back(*scale);
  }
  return quotient.empty() ? Multiples{0, index} : Multiples{sumOf(quotient), sumOf(rest)};
}

std::vector<HostMultiple> hostMultiples(const Index& index) {
  std::vector<HostMultiple> parts;
  for (const Summand& term : termsOf(index)) {
    Summand scale{term.coefficient, {}};
    Indices varying;
    for (const Index& factor : term.factors) {
      (factor.isHost() ? scale.factors : varying).push_back(factor);
    }
    const Index monomial = varying.empty() ? 1 : monomialOf(varying);
    const Index host = scale.factors.empty() ? Index(scale.coefficient) : sumOf({scale});
    const auto same = std::find_if(parts.begin(), parts.end(), [&](const auto& x) { return x.monomial == monomial; });
    if (same == parts.end()) {
      parts.push_back({host, monomial});
    } else {
      same->scale = same->scale + host;
    }
  }
  return parts;
}

Index operator+(const Index& a, const Index& b) {
  if (a.isConstant() && b.isConstant()) {
    return checkedSum(a.constant(), b.constant());
  }
  if (a == 0 || b == 0) {
    return a == 0 ? b : a;
  }
  if (const std::optional<Index> plain = plainSum(0, std::array<int64_t, 2>{1, 1}.data(), std::array{a, b}.data(), 2)) {
    return *plain;
  }
  const auto sum = [](const Index& x, const Index& y) {
    std::vector<Summand> terms = termsOf(x);
    add(terms, termsOf(y), 1);
    return sumOf(terms);
  };
  return remembered(sum, a, b);
}

Index operator*(const Index& a, const Index& b) {
  if (a.isConstant() && b.isConstant()) {
    return checkedProduct(a.constant(), b.constant());
  }
  if (a == 1 || b == 1) {
    return a == 1 ? b : a;
  }
  if (a.isConstant() || b.isConstant()) {
    const int64_t scale = (a.isConstant() ? a : b).constant();
    if (const std::optional<Index> plain = plainSum(0, &scale, a.isConstant() ? &b : &a, 1)) {
      return *plain;
    }
  }
  return remembered([](const Index& x, const Index& y) { return sumOf(times(termsOf(x), termsOf(y))); }, a, b);
}

Index operator-(const Index& a) {
  return a * -1;
}

Index operator-(const Index& a, const Index& b) {
  return a + -b;
}

Index rebuild(const IndexNode& node, const Indices& operands) {
  switch (node.kind) {
    case IndexKind::Sum: {
      if (const auto plain = plainSum(node.constant, node.coefficients.data(), operands.data(), operands.size())) {
        return *plain;
      }
      std::vector<Summand> terms = termsOf(node.constant);
      for (size_t k = 0; k < operands.size(); ++k) {
        add(terms, termsOf(operands[k]), node.coefficients[k]);
      }
      return sumOf(terms);
    }
    case IndexKind::Product:
      return product(operands);
    case IndexKind::Divide:
      return operands[0] / operands[1];
    case IndexKind::Remainder:
      return operands[0] % operands[1];
    case IndexKind::Min:
      return minOf(operands[0], operands[1]);
    case IndexKind::Max:
      return maxOf(operands[0], operands[1]);
    case IndexKind::IsNegative:
      return operands[0] < 0;
    case IndexKind::IsZero:
      return equal(operands[0], 0);
    case IndexKind::All:
      return allOf(operands);
    case IndexKind::Symbol:
    case IndexKind::Variable:
      break;
  }
  return Index(&node);
}

}  // namespace tsfuser
