#include "fuser/ops/indexing.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// Some elements of a tensor, laid out in a shape of their own.
struct Selection {
  Indices sizes;
  IndexMap map;
  Tensors lookups;
};

TensorView* checked(TensorView* index, const Index& extent) {
  TSFUSER_CHECK(extent != 0 || product(index->sizes()) == 0, "an axis of size 0 cannot be indexed");
  return checkIndex(index, extent);
}

Indices commonShape(const Tensors& indices) {
  Indices shape;
  for (const TensorView* index : indices) {
    const Indices sizes = index != nullptr ? index->sizes() : Indices{};
    shape.insert(shape.begin(), std::max(sizes.size(), shape.size()) - shape.size(), 1);
    for (size_t k = 0; k < sizes.size(); ++k) {
      Index& size = shape[shape.size() - sizes.size() + k];
      TSFUSER_CHECK(size == 1 || sizes[k] == 1 || holds(equal(size, sizes[k])),
                    "indices of sizes {} and {} do not broadcast", size.hint(), sizes[k].hint());
      size = size == 1 ? sizes[k] : size;
    }
  }
  return shape;
}

Selection selectByAxes(const Indices& source, Tensors indices) {
  TSFUSER_CHECK(indices.size() <= source.size(), "{} indices for {} axes", indices.size(), source.size());
  indices.resize(source.size(), nullptr);
  const Indices shape = commonShape(indices);
  const size_t place = takenAxesPlace(indices);

  Selection selection;
  for (size_t k = 0; k < source.size(); ++k) {
    if (indices[k] == nullptr) {
      selection.sizes.push_back(source[k]);
    }
  }
  selection.sizes.insert(selection.sizes.begin() + static_cast<std::ptrdiff_t>(place), shape.begin(), shape.end());
  const size_t rank = selection.sizes.size();

  Indices extents;
  for (size_t k = 0; k < source.size(); ++k) {
    if (indices[k] != nullptr) {
      std::vector<bool> new_axes(rank, true);
      const auto end = new_axes.begin() + static_cast<std::ptrdiff_t>(place + shape.size());
      std::fill(end - indices[k]->rank(), end, false);
      TensorView* lookup = checked(indices[k], source[k]);
      selection.lookups.push_back(lookup->rank() == static_cast<int>(rank) ? lookup : broadcast(lookup, new_axes));
      extents.push_back(source[k]);
    }
  }
  const auto map = [&](const Indices& at) {
    Mapped mapped;
    size_t whole = 0;
    size_t looked_up = rank;
    for (const TensorView* index : indices) {
      if (index != nullptr) {
        mapped.coordinates.push_back(at[looked_up++]);
      } else {
        mapped.coordinates.push_back(at[whole < place ? whole : whole + shape.size()]);
        ++whole;
      }
    }
    return mapped;
  };
  selection.map = IndexMap(FusionGuard::current().indices(), selection.sizes, map, extents);
  return selection;
}

Selection selectAlong(TensorView* tensor, int axis, TensorView* index) {
  Tensors indices(wrapAxis(axis, tensor->rank()), nullptr);
  indices.push_back(index);
  return selectByAxes(tensor->sizes(), indices);
}

Selection selectFromEitherEnd(TensorView* tensor, Tensors indices) {
  const Indices source = tensor->sizes();
  for (size_t k = 0; k < std::min(indices.size(), source.size()); ++k) {
    if (indices[k] != nullptr) {
      const DataType dtype = indices[k]->dtype();
      TSFUSER_CHECK(isIntegral(dtype), "the index {} has type {}", indices[k]->name(), typeName(dtype));
      // The size is added in the index's type, which must hold it.
      const bool is_wide = dtype == DataType::Int64 || holds(source[k] <= std::get<int64_t>(highestValue(dtype)));
      const Term index = is_wide ? indices[k] : cast(indices[k], DataType::Int64);
      indices[k] = where(index < 0, index + indexValue(source[k], index.dtype()), index);
    }
  }
  return selectByAxes(source, indices);
}

Selection selectElements(TensorView* tensor, int axis, TensorView* index) {
  const Indices source = tensor->sizes();
  const Indices sizes = index->sizes();
  axis = wrapAxis(axis, tensor->rank());
  TSFUSER_CHECK(sizes.size() == source.size(), "the index has rank {}, but the tensor {}", sizes.size(), source.size());
  for (int k = 0; k < tensor->rank(); ++k) {
    TSFUSER_CHECK(k == axis || holds(sizes[k] <= source[k]), "axis {} of the index has size {}, but the tensor's {}", k,
                  sizes[k].hint(), source[k].hint());
  }
  const auto map = [&](Indices at) {
    at[axis] = at.back();
    at.pop_back();
    return Mapped{at};
  };
  return {
      sizes, IndexMap(FusionGuard::current().indices(), sizes, map, {source[axis]}), {checked(index, source[axis])}};
}

TensorView* readSelection(TensorView* tensor, const Selection& selection) {
  return gatherRead(tensor, selection.sizes, selection.map, selection.lookups);
}

TensorView* addToSelection(TensorView* base, const Selection& selection, TensorView* values) {
  values = applyView(values, expandView(values->sizes(), selection.sizes));
  // The device has no atomics for narrower integers. Sums wrap to the same values, and to true for Bool.
  const DataType dtype = base->dtype();
  const DataType wide = !isFloating(dtype) && sizeOf(dtype) < 4 ? DataType::Int32 : computeType(dtype);
  return cast(accumulate(cast(base, wide), cast(values, wide), selection.map, selection.lookups), dtype);
}

TensorView* replaceSelection(TensorView* base, const Selection& selection, TensorView* values) {
  return overwrite(base, applyView(values, expandView(values->sizes(), selection.sizes)), selection.map,
                   selection.lookups);
}

// Whether each row along `axis` has so few updates that its elements can look for their own. That takes one pass and
// no stores by index. Several updates of a row must have one value, as the gradient would reach only the last.
bool hasFewUpdates(const TensorView& base, int axis, const TensorView& index, const TensorView& values) {
  constexpr int64_t kMostComparisons = 8;
  const Index count = index.sizes()[axis];
  const bool is_uniform = values.rank() == 0 && count.isConstant() && count.constant() <= kMostComparisons;
  Indices rows = base.sizes();
  rows[axis] = count;
  return (count == 1 || (is_uniform && count != 0)) && rows == index.sizes() && product(base.sizes()) != 0;
}

}  // namespace

TensorView* indexSelect(TensorView* tensor, int axis, TensorView* index) {
  return readSelection(tensor, selectAlong(tensor, axis, index));
}

TensorView* indexAdd(TensorView* base, int axis, TensorView* index, TensorView* values) {
  return addToSelection(base, selectAlong(base, axis, index), values);
}

TensorView* gather(TensorView* tensor, int axis, TensorView* index) {
  return readSelection(tensor, selectElements(tensor, axis, index));
}

TensorView* scatterAdd(TensorView* base, int axis, TensorView* index, TensorView* values) {
  return addToSelection(base, selectElements(base, axis, index), values);
}

TensorView* scatter(TensorView* base, int axis, TensorView* index, TensorView* values) {
  const Selection selection = selectElements(base, axis, index);
  axis = wrapAxis(axis, base->rank());
  if (!hasFewUpdates(*base, axis, *index, *values)) {
    return replaceSelection(base, selection, values);
  }
  Indices along(base->rank(), 1);
  along[axis] = base->sizes()[axis];
  const Term position = iota(along, [&](const Indices& at) { return at[axis]; });
  Term is_hit = false;
  for (int64_t k = 0; k < index->sizes()[axis].constant(); ++k) {
    is_hit = is_hit | eq(position, slice(selection.lookups[0], axis, k, k + 1));
  }
  return where(is_hit, values, base);
}

TensorView* take(TensorView* tensor, const Tensors& indices) {
  return readSelection(tensor, selectFromEitherEnd(tensor, indices));
}

TensorView* putAdd(TensorView* base, const Tensors& indices, TensorView* values) {
  return addToSelection(base, selectFromEitherEnd(base, indices), values);
}

TensorView* put(TensorView* base, const Tensors& indices, TensorView* values) {
  return replaceSelection(base, selectFromEitherEnd(base, indices), values);
}

int takenAxesPlace(const Tensors& indices) {
  const auto is_given = [](const TensorView* index) { return index != nullptr; };
  const auto first = std::find_if(indices.begin(), indices.end(), is_given);
  const bool has_gap = std::any_of(std::find(first, indices.end(), nullptr), indices.end(), is_given);
  return has_gap || first == indices.end() ? 0 : static_cast<int>(first - indices.begin());
}

TensorView* overwrite(TensorView* base, TensorView* values, IndexMap map, const Tensors& lookups) {
  TensorView* result = accumulate(base, values, std::move(map), lookups);
  result->definition()->op = Op::Copy;
  return result;
}

}  // namespace tsfuser
