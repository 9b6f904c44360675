#include "fuser/einsum/einsum.h"

#include <algorithm>
#include <map>

#include "fuser/einsum/pair_order.h"
#include "fuser/error.h"
#include "fuser/ir/view_origin.h"

namespace tsfuser {

void Contractions::Product::takeFactorsOf(const Product& inner) {
  factors.insert(factors.end(), inner.factors.begin(), inner.factors.end());
  bypassed.insert(bypassed.end(), inner.bypassed.begin(), inner.bypassed.end());
}

// Of several tables, the largest saves the most.
void Contractions::findTable(Product& product) {
  int64_t largest = 0;
  for (size_t k = 0; k < product.factors.size(); ++k) {
    const int64_t elements = tsfuser::product(product.factors[k].tensor->sizes()).hint();
    if (std::optional<Table> table = elements > largest ? Table::find(product.factors[k], tables_) : std::nullopt) {
      product.table = std::move(table);
      product.table_number = k;
      largest = elements;
    }
  }
}

std::optional<Contractions::Product> Contractions::productBehind(const NamedAxes& factor) {
  const ViewOrigin origin = traceViews(*factor.tensor, [&](const TensorView* tensor) {
    return products_.count(tensor) != 0 || tensor->definition()->op == Op::Detach;
  });
  const auto found = products_.find(origin.source);
  if (found == products_.end()) {
    return std::nullopt;
  }
  // The factor must show every element of the result once, with its axes in any order.
  Product product = found->second;
  product.bypassed = {origin.source};
  std::map<int, int> renamed;
  for (size_t k = 0; k < product.result.size(); ++k) {
    if (const Index size = origin.source->sizes()[k]; size != 1) {
      const size_t axis =
          std::find(origin.variables.begin(), origin.variables.end(), origin.coordinates[k]) - origin.variables.begin();
      if (axis == origin.variables.size() || factor.tensor->sizes()[axis] != size) {
        return std::nullopt;
      }
      renamed[product.result[k]] = factor.names[axis];
    }
  }
  AxisNames shown;
  std::transform(renamed.begin(), renamed.end(), std::back_inserter(shown), [](const auto& x) { return x.second; });
  if (!std::is_permutation(shown.begin(), shown.end(), factor.names.begin(), factor.names.end())) {
    return std::nullopt;
  }
  for (NamedAxes& each : product.factors) {
    for (int& name : each.names) {
      name = renamed.try_emplace(name, next_name_++).first->second;
    }
  }
  product.result = factor.names;
  if (product.table) {
    product.table = product.table->renamed(product.factors[product.table_number].names);
  }
  return product;
}

// `product` with the factors of an unfinished product with a table in place of its result, and then with those of
// outer products too. A product is unfinished if it is mostly zeros, or if one of the table's axes is yet to be summed.
std::optional<Contractions::Product> Contractions::regroupedAroundTable(const Product& product) {
  const auto isUnfinished = [&](const Product& x) {
    const AxisNames open = namesIn(x.factors[x.table_number].names, x.result);
    return x.table && (x.table->leavesMostlyZeros(x.result) || !namesOutside(open, product.result).empty());
  };
  const auto isOuterProduct = [](const Product& x) {
    const auto isKept = [&](const NamedAxes& factor) { return namesOutside(factor.names, x.result).empty(); };
    return !x.table && std::all_of(x.factors.begin(), x.factors.end(), isKept);
  };
  Product whole{{}, product.result};
  for (const NamedAxes& factor : product.factors) {
    std::optional<Product> inner = productBehind(factor);
    if (inner && !whole.table && isUnfinished(*inner)) {
      whole.table = std::move(inner->table);
      whole.table_number = whole.factors.size() + inner->table_number;
    } else if (!inner || !isOuterProduct(*inner)) {
      inner = Product{{factor}, {}};
    }
    whole.takeFactorsOf(*inner);
  }
  const bool fits =
      whole.table && whole.factors.size() <= kMostFactors &&
      whole.table->fits(namesNeededOf(FactorSet{1} << whole.table_number, whole.factors, {}), whole.result);
  return fits ? std::optional(std::move(whole)) : std::nullopt;
}

// `product` with the factors of another in place of that one's result, if all of that costs less than `product` alone.
// So it gains even if the other result is needed anyway, which takes a result that is far larger than its factors.
std::optional<Contractions::Product> Contractions::regroupedForLessMemory(const Product& product) {
  const auto costOf = [](const Product& x) { return orderPairs(x.factors, x.result, std::nullopt).cost; };
  for (size_t k = 0; k < product.factors.size(); ++k) {
    const std::optional<Product> inner = productBehind(product.factors[k]);
    if (!inner || inner->table || inner->factors.size() + product.factors.size() > kMostFactors / 2) {
      continue;
    }
    Product whole{product.factors, product.result};
    whole.factors.erase(whole.factors.begin() + static_cast<std::ptrdiff_t>(k));
    whole.takeFactorsOf(*inner);
    if (costOf(whole) < costOf(product)) {
      return whole;
    }
  }
  return std::nullopt;
}

TensorView* Contractions::build(const Product& product, DataType dtype) {
  const auto& [factors, result, table, table_number, bypassed] = product;
  const std::vector<FactorSet> lefts =
      orderPairs(factors, result,
                 table ? std::optional<SparseFactor>({table_number, table->entryCount()}) : std::nullopt)
          .lefts;
  const FactorSet table_set = table ? FactorSet{1} << table_number : 0;
  const std::function<NamedAxes(FactorSet)> productOf = [&](FactorSet set) {
    const FactorSet left = lefts[set];
    if (left == 0) {
      return product.factors[__builtin_ctz(set)];
    }
    const AxisNames needed = namesNeededOf(set, product.factors, product.result);
    if (product.table && (left == table_set || set - left == table_set)) {
      return product.table->times(productOf(set - table_set), needed);
    }
    NamedAxes first = productOf(left);
    return multiply(std::move(first), productOf(set - left), needed, dtype);
  };
  return arranged(summed(productOf(lefts.size() - 1), result), result);
}

TensorView* Contractions::einsum(const std::vector<NamedAxes>& factors, const AxisNames& result, DataType dtype) {
  TSFUSER_SUPPORT(factors.size() <= kMostFactors, "it has more than {} operands", kMostFactors);
  Product product{{}, result};
  std::transform(factors.begin(), factors.end(), std::back_inserter(product.factors), simplified);
  // Eager rounds each partial result of 16 bits, and tensor cores make light work of zeros.
  if (is16BitFloat(dtype)) {
    return build(product, dtype);
  }
  findTable(product);
  if (!product.table) {
    std::optional<Product> regrouped = regroupedAroundTable(product);
    regrouped = regrouped ? regrouped : regroupedForLessMemory(product);
    product = regrouped.value_or(product);
  }
  bypassed_.insert(bypassed_.end(), product.bypassed.begin(), product.bypassed.end());
  TensorView* value = build(product, dtype);
  products_.emplace(value, std::move(product));
  return value;
}

}  // namespace tsfuser
