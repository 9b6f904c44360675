#include "fuser/ops/einsum.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

using Names = std::vector<int>;

bool has(const Names& names, int name) {
  return std::count(names.begin(), names.end(), name) != 0;
}

int positionOf(const Names& names, int name) {
  return static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin());
}

Names joined(std::initializer_list<Names> parts) {
  Names all;
  for (const Names& part : parts) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

// The same elements with each name once, and without the axes of size 1, which only broadcast.
NamedAxes simplified(NamedAxes factor) {
  Names& names = factor.names;
  for (size_t k = 0; k < names.size();) {
    const Indices sizes = factor.tensor->sizes();
    const int name = names[k];
    if (const int first = positionOf(names, name); first < static_cast<int>(k)) {
      TSFUSER_CHECK(holds(equal(sizes[first], sizes[k])), "a diagonal has sides of different sizes");
      factor.tensor = applyView(factor.tensor, diagonalView(sizes, first, static_cast<int>(k), 0));
      names.erase(names.begin() + static_cast<std::ptrdiff_t>(k));
      names.erase(names.begin() + first);
      names.push_back(name);
      k = 0;
    } else {
      ++k;
    }
  }
  Names kept;
  Indices sizes;
  for (size_t k = 0; k < names.size(); ++k) {
    if (const Index size = factor.tensor->sizes()[k]; size != 1) {
      kept.push_back(names[k]);
      sizes.push_back(size);
    }
  }
  return {reshape(factor.tensor, sizes), kept};
}

// `factor` with its axes in the order of `names`, and an axis of size 1 for each name that it lacks.
TensorView* arranged(const NamedAxes& factor, const Names& names) {
  std::vector<int> order;
  std::vector<bool> new_axes;
  for (const int name : names) {
    new_axes.push_back(!has(factor.names, name));
    if (!new_axes.back()) {
      order.push_back(positionOf(factor.names, name));
    }
  }
  TensorView* permuted = permute(factor.tensor, order);
  return order.size() == names.size() ? permuted : broadcast(permuted, new_axes);
}

// Sums over the names that are not `needed`.
NamedAxes summed(const NamedAxes& factor, const Names& needed) {
  Axes axes;
  Names kept;
  for (size_t k = 0; k < factor.names.size(); ++k) {
    has(needed, factor.names[k]) ? kept.push_back(factor.names[k]) : axes.push_back(static_cast<int>(k));
  }
  return axes.empty() ? factor : NamedAxes{sum(factor.tensor, axes), kept};
}

Indices sizesOf(const NamedAxes& factor, const Names& names) {
  Indices sizes;
  for (const int name : names) {
    sizes.push_back(factor.tensor->sizes()[positionOf(factor.names, name)]);
  }
  return sizes;
}

// The product of two factors, summed over the names that are not `needed`.
NamedAxes multiply(NamedAxes left, NamedAxes right, const Names& needed, DataType dtype) {
  left = summed(left, joined({needed, right.names}));
  right = summed(right, joined({needed, left.names}));
  Names batch;
  Names rows;
  Names inner;
  Names columns;
  for (const int name : left.names) {
    const bool is_shared = has(right.names, name);
    TSFUSER_CHECK(!is_shared || holds(equal(sizesOf(left, {name})[0], sizesOf(right, {name})[0])),
                  "two axes with one name differ in size");
    (!is_shared ? rows : has(needed, name) ? batch : inner).push_back(name);
  }
  std::copy_if(right.names.begin(), right.names.end(), std::back_inserter(columns),
               [&](int name) { return !has(left.names, name); });

  // Without a sum, or with a vector on one side of each small product, no element is used often enough for a library.
  if (inner.empty() || (rows.empty() && columns.empty()) || (!batch.empty() && (rows.empty() || columns.empty()))) {
    const Names all =
        left.names.size() >= right.names.size() ? joined({left.names, columns}) : joined({rows, right.names});
    return summed({mul(arranged(left, all), arranged(right, all)), all}, needed);
  }
  const auto asMatrices = [&](const NamedAxes& factor, const Names& first, const Names& second) {
    Indices sizes{product(sizesOf(factor, first)), product(sizesOf(factor, second))};
    if (!batch.empty()) {
      sizes.insert(sizes.begin(), product(sizesOf(factor, batch)));
    }
    return asStored(reshape(arranged(factor, joined({batch, first, second})), sizes), dtype);
  };
  Indices sizes = sizesOf(left, joined({batch, rows}));
  for (const Index& size : sizesOf(right, columns)) {
    sizes.push_back(size);
  }
  TensorView* matrices = matrixProduct(asMatrices(left, rows, inner), asMatrices(right, inner, columns));
  return {cast(reshape(matrices, sizes), computeType(dtype)), joined({batch, rows, columns})};
}

}  // namespace

TensorView* einsum(const std::vector<NamedAxes>& factors, const std::vector<int>& result, DataType dtype) {
  std::vector<NamedAxes> remaining;
  std::transform(factors.rbegin(), factors.rend(), std::back_inserter(remaining), simplified);
  NamedAxes total = remaining.back();
  for (remaining.pop_back(); !remaining.empty();) {
    const NamedAxes next = remaining.back();
    remaining.pop_back();
    Names needed = result;
    for (const NamedAxes& later : remaining) {
      needed = joined({needed, later.names});
    }
    total = multiply(total, next, needed, dtype);
  }
  return arranged(summed(total, result), result);
}

}  // namespace tsfuser
