#pragma once

// The order in which the factors of a product are multiplied, two at a time.

#include "fuser/einsum/named_axes.h"

namespace tsfuser {

// The search takes three times as long with each further factor.
constexpr size_t kMostFactors = 12;

// Bit k stands for factor k.
using FactorSet = uint32_t;

// Which factor is a table, and its number of nonzeros.
struct SparseFactor {
  size_t number = 0;
  size_t entries = 0;
};

struct PairOrder {
  // For each set of two or more factors, the subset whose product is multiplied with that of the others.
  std::vector<FactorSet> lefts;
  double cost = 0;
};

// The order that the cost model finds cheapest at the sizes at hand.
//
// A table is multiplied in just once, by the product of all the factors that it is summed with. Its zeros would be
// forgotten in any partial result. Only the multiplications then count, as the partial results stay in registers.
PairOrder orderPairs(const std::vector<NamedAxes>& factors, const AxisNames& result,
                     const std::optional<SparseFactor>& table);

// The names that the product of the factors in `set` must keep.
AxisNames namesNeededOf(FactorSet set, const std::vector<NamedAxes>& factors, const AxisNames& result);

}  // namespace tsfuser
