#pragma once

// The sum-of-products form in which index expressions are simplified.

#include <optional>

#include "fuser/index/index_context.h"

namespace tsfuser {

// coefficient * factors. The factors are neither sums nor products, and are in order of creation.
struct Summand {
  int64_t coefficient = 1;
  Indices factors;
};

// The terms of `index`. A constant part other than 0 is a term with no factors.
std::vector<Summand> termsOf(const Index& index);
Index sumOf(const std::vector<Summand>& terms);

// The greatest term that divides both.
Summand commonFactor(const Summand& a, const Summand& b);
std::optional<Summand> divideExactly(const Summand& dividend, const Summand& divisor);

// index = quotient * divisor + rest, where the quotient takes every term that visibly is a multiple.
struct Multiples {
  Index quotient;
  Index rest;
};
Multiples takeMultiples(const Index& index, const Index& divisor);

// An index is the sum of these. `scale` is a host expression, and `monomial` is 1 or a product of what is not.
struct HostMultiple {
  Index scale;
  Index monomial;
};
std::vector<HostMultiple> hostMultiples(const Index& index);

// The expression that `node` is, over other operands.
Index rebuild(const IndexNode& node, const Indices& operands);

}  // namespace tsfuser
