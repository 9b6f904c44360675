// The ops of views.h that eager does by copying.

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// From coordinates among `from` to those among `to`, `shifts` further on. It points nowhere outside `to`.
IndexMap shifted(const Indices& from, const Indices& to, const Indices& shifts) {
  return mapOver(from, [&](Indices at) {
    Indices inside;
    for (size_t k = 0; k < at.size(); ++k) {
      if (to[k] == 0) {
        inside.emplace_back(0);
      } else if (shifts[k] != 0 || from[k] != to[k]) {
        at[k] = at[k] + shifts[k];
        inside.push_back(at[k] >= 0);
        inside.push_back(at[k] < to[k]);
      }
    }
    return Mapped{at, allOf(inside)};
  });
}

Indices negated(Indices values) {
  for (Index& value : values) {
    value = -value;
  }
  return values;
}

// A tensor of `sizes` that holds `part` from `corner` on, and zeros around it.
TensorView* place(TensorView* part, const Indices& part_sizes, const Indices& sizes, const Indices& corner) {
  return read(part, sizes, shifted(sizes, part_sizes, negated(corner)), shifted(part_sizes, sizes, corner));
}

// Halving keeps the choice among hundreds of parts short.
TensorView* choose(const Tensors& placed, const Indices& starts, int axis, size_t first, size_t end) {
  if (first + 1 == end) {
    return placed[first];
  }
  const size_t middle = (first + end) / 2;
  TensorView* is_before =
      positionMask(placed[first]->sizes(), [&](const Indices& at) { return at[axis] < starts[middle]; });
  TensorView* before = choose(placed, starts, axis, first, middle);
  TensorView* after = choose(placed, starts, axis, middle, end);
  return elementwise(Op::Where, {is_before, before, after}, before->dtype());
}

TensorView* triangle(TensorView* tensor, const Index& diagonal, bool is_lower) {
  const int rank = tensor->rank();
  TSFUSER_CHECK(rank >= 2, "a triangle needs two axes, but {} has {}", tensor->name(), rank);
  const Indices sizes = tensor->sizes();
  // Any diagonal past a corner gives the same result, and this one fits 32-bit indices.
  const Index bounded = diagonal.isConstant() && std::abs(diagonal.constant() >> 30) <= 1
                            ? diagonal
                            : minOf(maxOf(diagonal, -sizes[rank - 2]), sizes[rank - 1]);
  TensorView* kept = positionMask(sizes, [&](const Indices& at) {
    const Index above = at[rank - 1] - at[rank - 2];
    return is_lower ? above <= bounded : above >= bounded;
  });
  return elementwise(Op::Where, {kept, tensor, constant(int64_t{0}, tensor->dtype())}, tensor->dtype());
}

}  // namespace

TensorView* flip(TensorView* tensor, const std::vector<int>& axes) {
  const Indices sizes = tensor->sizes();
  std::vector<bool> flipped(sizes.size(), false);
  for (const int given : axes) {
    const int axis = wrapAxis(given, tensor->rank());
    TSFUSER_CHECK(!flipped[axis], "axis {} is flipped twice", axis);
    flipped[axis] = true;
  }
  const IndexMap map = mapOver(sizes, [&](Indices at) {
    for (size_t k = 0; k < at.size(); ++k) {
      at[k] = flipped[k] ? sizes[k] - 1 - at[k] : at[k];
    }
    return Mapped{at};
  });
  return read(tensor, sizes, map, map);
}

TensorView* roll(TensorView* tensor, int axis, const Index& shift) {
  axis = wrapAxis(axis, tensor->rank());
  const Indices sizes = tensor->sizes();
  const auto turned = [&](const Index& by) {
    return mapOver(sizes, [&](Indices at) {
      at[axis] = (at[axis] + by) % sizes[axis];
      return Mapped{at};
    });
  };
  const Index forward = shift % sizes[axis];
  return forward == 0 ? tensor : read(tensor, sizes, turned(sizes[axis] - forward), turned(forward));
}

// An expand and a reshape, so that the gradient is a reduction.
TensorView* repeat(TensorView* tensor, const Indices& counts) {
  Indices source = tensor->sizes();
  TSFUSER_CHECK(counts.size() >= source.size(), "{} counts cannot repeat {} axes", counts.size(), source.size());
  source.insert(source.begin(), counts.size() - source.size(), 1);
  Indices spaced;
  Indices spread;
  Indices sizes;
  for (size_t k = 0; k < counts.size(); ++k) {
    const Index count = settleSize(counts[k]);
    if (count != 1 && source[k] != 1) {
      spaced.push_back(1);
      spread.push_back(count);
    }
    spaced.push_back(source[k]);
    spread.push_back(source[k] == 1 ? count : source[k]);
    sizes.push_back(count * source[k]);
  }
  return reshape(expand(reshape(tensor, spaced), spread), sizes);
}

TensorView* pad(TensorView* tensor, const Indices& widths, TensorView* fill) {
  const Indices source = tensor->sizes();
  TSFUSER_CHECK(widths.size() % 2 == 0 && widths.size() <= 2 * source.size(),
                "padding {} axes takes an even number of widths up to {}, not {}", source.size(), 2 * source.size(),
                widths.size());
  Indices sizes = source;
  Indices corner(source.size(), 0);
  for (size_t k = 0; k < widths.size(); k += 2) {
    const size_t axis = source.size() - 1 - k / 2;
    TSFUSER_CHECK(holds(source[axis] + minOf(widths[k], 0) + minOf(widths[k + 1], 0) >= 0),
                  "the widths cut more than the {} elements of axis {}", source[axis].hint(), axis);
    corner[axis] = widths[k];
    sizes[axis] = settleSize(source[axis] + widths[k] + widths[k + 1]);
  }
  TensorView* placed = place(tensor, source, sizes, corner);
  if (fill == nullptr) {
    return placed;
  }
  const IndexMap& map = placed->definition()->map;
  TensorView* inside = positionMask(sizes, [&](const Indices& at) { return map(at).predicate; });
  return elementwise(Op::Where, {inside, placed, fill}, tensor->dtype());
}

TensorView* cat(const Tensors& parts, int axis) {
  TSFUSER_CHECK(!parts.empty(), "cat needs a tensor");
  axis = wrapAxis(axis, parts[0]->rank());
  Indices sizes = parts[0]->sizes();
  Indices starts;
  Index total = 0;
  for (TensorView* part : parts) {
    const Indices own = part->sizes();
    TSFUSER_CHECK(own.size() == sizes.size() && part->dtype() == parts[0]->dtype(),
                  "the parts of a cat need one rank and one type");
    for (int k = 0; k < part->rank(); ++k) {
      TSFUSER_CHECK(k == axis || holds(equal(own[k], sizes[k])), "axis {} of the parts has sizes {} and {}", k,
                    sizes[k].hint(), own[k].hint());
      sizes[k] = own[k].isConstant() ? own[k] : sizes[k];
    }
    starts.push_back(total);
    total = total + own[axis];
  }
  sizes[axis] = total;
  if (parts.size() == 1) {
    return parts[0];
  }
  Tensors placed;
  for (size_t k = 0; k < parts.size(); ++k) {
    Indices own = sizes;
    own[axis] = parts[k]->sizes()[axis];
    Indices corner(sizes.size(), 0);
    corner[axis] = starts[k];
    placed.push_back(place(parts[k], own, sizes, corner));
  }
  return choose(placed, starts, axis, 0, placed.size());
}

TensorView* tril(TensorView* tensor, const Index& diagonal) {
  return triangle(tensor, diagonal, true);
}

TensorView* triu(TensorView* tensor, const Index& diagonal) {
  return triangle(tensor, diagonal, false);
}

}  // namespace tsfuser
