#include "fuser/einsum/pair_order.h"

#include <limits>
#include <map>

#include "fuser/cost/cost_model.h"

namespace tsfuser {
namespace {

struct NameUse {
  FactorSet factors = 0;
  double size = 1;
  bool is_in_result = false;

  bool isKeptBy(FactorSet set) const { return (factors & set) != 0 && (is_in_result || (factors & ~set) != 0); }
};

std::map<int, NameUse> findUses(const std::vector<NamedAxes>& factors, const AxisNames& result) {
  std::map<int, NameUse> uses;
  for (size_t k = 0; k < factors.size(); ++k) {
    for (const int name : factors[k].names) {
      NameUse& use = uses[name];
      use = {use.factors | FactorSet{1} << k, static_cast<double>(sizesOf(factors[k], {name})[0].hint()),
             hasName(result, name)};
    }
  }
  return uses;
}

double countMultiplications(FactorSet left, FactorSet right, const std::map<int, NameUse>& uses,
                            const std::optional<SparseFactor>& table) {
  const FactorSet table_set = table ? FactorSet{1} << table->number : 0;
  const bool applies_table = table && (left == table_set || right == table_set);
  double count = applies_table ? static_cast<double>(table->entries) : 1;
  for (const auto& [name, use] : uses) {
    if (!applies_table || (use.factors & table_set) == 0) {
      count *= use.isKeptBy(left) || use.isKeptBy(right) ? use.size : 1;
    } else if (!use.is_in_result && use.isKeptBy(left | right)) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return count;
}

double countElements(FactorSet set, const std::map<int, NameUse>& uses) {
  double count = 1;
  for (const auto& [name, use] : uses) {
    count *= use.isKeptBy(set) ? use.size : 1;
  }
  return count;
}

}  // namespace

PairOrder orderPairs(const std::vector<NamedAxes>& factors, const AxisNames& result,
                     const std::optional<SparseFactor>& table) {
  const std::map<int, NameUse> uses = findUses(factors, result);
  std::vector<FactorSet> lefts(size_t{1} << factors.size(), 0);
  std::vector<double> costs(lefts.size(), 0);
  std::vector<double> bytes(lefts.size(), 0);  // of each partial result
  for (FactorSet set = 1; set < lefts.size(); ++set) {
    bytes[set] = table ? 0 : countElements(set, uses) * static_cast<double>(sizeOf(factors[0].tensor->dtype()));
    // The set's last factor is always on the right, and the longest left comes first. So ties go from left to right.
    const FactorSet earlier =
        set & ~(FactorSet{1} << (std::numeric_limits<FactorSet>::digits - 1 - __builtin_clz(set)));
    for (FactorSet left = earlier; left != 0; left = (left - 1) & earlier) {
      const FactorSet right = set & ~left;
      const double cost = costs[left] + costs[right] + bytes[left] + bytes[right] + bytes[set] +
                          countMultiplications(left, right, uses, table) * cost::kInstruction;
      if (left == earlier || cost < costs[set]) {
        lefts[set] = left;
        costs[set] = cost;
      }
    }
  }
  return {std::move(lefts), costs.back()};
}

AxisNames namesNeededOf(FactorSet set, const std::vector<NamedAxes>& factors, const AxisNames& result) {
  AxisNames needed = result;
  for (size_t k = 0; k < factors.size(); ++k) {
    if ((set & FactorSet{1} << k) == 0) {
      needed = joinNames({needed, factors[k].names});
    }
  }
  return needed;
}

}  // namespace tsfuser
