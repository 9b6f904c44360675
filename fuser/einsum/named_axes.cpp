#include "fuser/einsum/named_axes.h"

#include <algorithm>

#include "fuser/cost/products.h"
#include "fuser/einsum/component_indices.h"
#include "fuser/error.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {

bool hasName(const AxisNames& names, int name) {
  return positionOfName(names, name) < names.size();
}

size_t positionOfName(const AxisNames& names, int name) {
  return std::find(names.begin(), names.end(), name) - names.begin();
}

AxisNames joinNames(std::initializer_list<AxisNames> parts) {
  AxisNames all;
  for (const AxisNames& part : parts) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

AxisNames namesIn(const AxisNames& names, const AxisNames& others) {
  return namesOutside(names, namesOutside(names, others));
}

AxisNames namesOutside(const AxisNames& names, const AxisNames& others) {
  AxisNames outside;
  std::copy_if(names.begin(), names.end(), std::back_inserter(outside), [&](int x) { return !hasName(others, x); });
  return outside;
}

NamedAxes simplified(NamedAxes factor) {
  AxisNames& names = factor.names;
  for (size_t k = 0; k < names.size();) {
    const Indices sizes = factor.tensor->sizes();
    const int name = names[k];
    if (const auto first = static_cast<int>(positionOfName(names, name)); first < static_cast<int>(k)) {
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
  AxisNames kept;
  Indices sizes;
  for (size_t k = 0; k < names.size(); ++k) {
    if (const Index size = factor.tensor->sizes()[k]; size != 1) {
      kept.push_back(names[k]);
      sizes.push_back(size);
    }
  }
  return {reshape(factor.tensor, sizes), kept};
}

TensorView* arranged(const NamedAxes& factor, const AxisNames& names) {
  std::vector<int> order;
  std::vector<bool> new_axes;
  for (const int name : names) {
    new_axes.push_back(!hasName(factor.names, name));
    if (!new_axes.back()) {
      order.push_back(static_cast<int>(positionOfName(factor.names, name)));
    }
  }
  TensorView* permuted = permute(factor.tensor, order);
  return order.size() == names.size() ? permuted : broadcast(permuted, new_axes);
}

NamedAxes summed(const NamedAxes& factor, const AxisNames& needed) {
  Axes axes;
  AxisNames kept;
  for (size_t k = 0; k < factor.names.size(); ++k) {
    hasName(needed, factor.names[k]) ? kept.push_back(factor.names[k]) : axes.push_back(static_cast<int>(k));
  }
  if (axes.empty()) {
    return factor;
  }
  const std::vector<int> components = ComponentIndices().componentAxes(*factor.tensor);
  const bool sums_components = std::includes(components.begin(), components.end(), axes.begin(), axes.end());
  return {sums_components ? squeeze(sumComponents(factor.tensor, axes), axes) : sum(factor.tensor, axes).tensor(),
          kept};
}

Indices sizesOf(const NamedAxes& factor, const AxisNames& names) {
  Indices sizes;
  for (const int name : names) {
    sizes.push_back(factor.tensor->sizes()[positionOfName(factor.names, name)]);
  }
  return sizes;
}

NamedAxes multiply(NamedAxes left, NamedAxes right, const AxisNames& needed, DataType dtype) {
  left = summed(left, joinNames({needed, right.names}));
  right = summed(right, joinNames({needed, left.names}));
  AxisNames batch;
  AxisNames rows;
  AxisNames inner;
  AxisNames columns;
  for (const int name : left.names) {
    const bool is_shared = hasName(right.names, name);
    TSFUSER_CHECK(!is_shared || holds(equal(sizesOf(left, {name})[0], sizesOf(right, {name})[0])),
                  "two axes with one name differ in size");
    (!is_shared ? rows : hasName(needed, name) ? batch : inner).push_back(name);
  }
  std::copy_if(right.names.begin(), right.names.end(), std::back_inserter(columns),
               [&](int name) { return !hasName(left.names, name); });

  const cost::ProductSizes shape{product(sizesOf(left, batch)), product(sizesOf(left, rows)),
                                 product(sizesOf(left, inner)), product(sizesOf(right, columns))};
  // Without a sum, or with a vector on one side of each product, no element is used often enough for a library.
  if (inner.empty() || (rows.empty() && columns.empty()) || (!batch.empty() && (rows.empty() || columns.empty())) ||
      cost::isWorthInlining(shape, dtype)) {
    const AxisNames all =
        left.names.size() >= right.names.size() ? joinNames({left.names, columns}) : joinNames({rows, right.names});
    return summed({mul(arranged(left, all), arranged(right, all)), all}, needed);
  }
  const auto asMatrices = [&](const NamedAxes& factor, const AxisNames& first, const AxisNames& second) {
    Indices sizes{product(sizesOf(factor, first)), product(sizesOf(factor, second))};
    if (!batch.empty()) {
      sizes.insert(sizes.begin(), product(sizesOf(factor, batch)));
    }
    return asStored(reshape(arranged(factor, joinNames({batch, first, second})), sizes), dtype);
  };
  Indices sizes = sizesOf(left, joinNames({batch, rows}));
  for (const Index& size : sizesOf(right, columns)) {
    sizes.push_back(size);
  }
  TensorView* matrices = matrixProduct(asMatrices(left, rows, inner), asMatrices(right, inner, columns));
  return {cast(reshape(matrices, sizes), computeType(dtype)), joinNames({batch, rows, columns})};
}

}  // namespace tsfuser
