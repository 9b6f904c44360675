#include "fuser/ops/view_maps.h"

#include <algorithm>
#include <numeric>

#include "fuser/error.h"

namespace tsfuser {
namespace {

using MapFunction = std::function<Mapped(const Indices&)>;

// Bounds past this stand for "to the end", and arithmetic on them would overflow.
constexpr int64_t kHuge = int64_t{1} << 60;

View makeView(const Indices& source, const Indices& sizes, const MapFunction& map, const MapFunction& inverse,
              View::Kind kind = View::Kind::Read) {
  View view{kind, sizes, mapOver(sizes, map), std::nullopt};
  if (inverse) {
    view.inverse = mapOver(source, inverse);
  }
  return view;
}

int rankOf(const Indices& sizes) {
  return static_cast<int>(sizes.size());
}

Indices inserted(Indices values, int axis, const Index& value) {
  values.insert(values.begin() + axis, value);
  return values;
}

Indices erased(Indices values, int axis) {
  values.erase(values.begin() + axis);
  return values;
}

Indices picked(const Indices& values, const std::vector<int>& axes) {
  Indices result;
  for (const int axis : axes) {
    result.push_back(values[axis]);
  }
  return result;
}

bool isDeclared(const Index& size) {
  bool found = false;
  forEachPart(size, [&](const Index& part) { found = found || part.node()->is_example; });
  return found;
}

Index clampBound(const Index& bound, const Index& size) {
  if (bound.hint() > kHuge || bound.hint() < -kHuge) {
    return specialize(bound) > 0 ? size : 0;
  }
  if (holds(bound < 0)) {
    return holds(bound + size >= 0) ? bound + size : 0;
  }
  return holds(bound <= size) ? bound : size;
}

// The shortest runs of axes, on each side of a reshape, that hold the same elements. Axes of size 1 are in none.
struct AxisRun {
  std::vector<int> from;
  std::vector<int> to;
};

std::vector<AxisRun> matchRuns(const Indices& source, const Indices& sizes) {
  std::vector<AxisRun> runs;
  int64_t taken = 1;
  int64_t given = 1;
  for (int from = 0, to = 0; from < rankOf(source) || to < rankOf(sizes);) {
    const bool takes = to == rankOf(sizes) || (from < rankOf(source) && taken <= given);
    const int axis = takes ? from++ : to++;
    const int64_t size = (takes ? source : sizes)[axis].hint();
    if (size == 1) {
      continue;
    }
    if (taken == given) {
      runs.emplace_back();
    }
    (takes ? runs.back().from : runs.back().to).push_back(axis);
    (takes ? taken : given) *= size;
  }
  return runs;
}

Mapped regroup(const Indices& at, const Indices& sizes, const Indices& other, const std::vector<AxisRun>& runs,
               bool is_inverse) {
  Mapped mapped{Indices(other.size(), 0)};
  for (const AxisRun& run : runs) {
    const std::vector<int>& here = is_inverse ? run.from : run.to;
    const std::vector<int>& there = is_inverse ? run.to : run.from;
    const Indices parts =
        unflattenPosition(flattenCoordinates(picked(at, here), picked(sizes, here)), picked(other, there));
    for (size_t k = 0; k < there.size(); ++k) {
      mapped.coordinates[there[k]] = parts[k];
    }
  }
  return mapped;
}

}  // namespace

IndexMap mapOver(const Indices& sizes, const MapFunction& function) {
  return {FusionGuard::current().indices(), sizes, function};
}

Index settleSize(const Index& size) {
  TSFUSER_CHECK(size.hint() >= 0 || holds(size >= 0), "a size cannot be {}", size.hint());
  if (size.hint() >= 2 && isDeclared(size)) {
    holds(size >= 0);
    return size;
  }
  if (!holds(size >= 2)) {
    return specialize(size);
  }
  if (!size.isConstant()) {
    size.node()->context->notePositive(size);
  }
  return size;
}

Indices inferSizes(Indices sizes, const Index& count) {
  Index known = 1;
  Index* unknown = nullptr;
  for (Index& size : sizes) {
    if (holds(equal(size, -1))) {
      TSFUSER_CHECK(unknown == nullptr, "only one size can be -1");
      unknown = &size;
    } else {
      size = settleSize(size);
      TSFUSER_CHECK(known == 0 || size.hint() <= kHuge / known.hint(), "the sizes hold too many elements");
      known = known * size;
    }
  }
  if (unknown != nullptr) {
    TSFUSER_CHECK(known != 0, "a size of -1 is ambiguous beside a size of 0");
    *unknown = settleSize(count / known);
    known = known * *unknown;
  }
  TSFUSER_CHECK(holds(equal(known, count)), "the sizes do not hold {} elements", count.hint());
  return sizes;
}

View identityView(const Indices& source) {
  const auto same = [](const Indices& at) { return Mapped{at}; };
  return makeView(source, source, same, same, View::Kind::Identity);
}

View sliceView(const Indices& source, int axis, const Index& start, const Index& length, const Index& step) {
  axis = wrapAxis(axis, rankOf(source));
  Indices sizes = source;
  sizes[axis] = settleSize(length);
  const Index count = sizes[axis];
  if (count == source[axis]) {
    return identityView(source);
  }
  const Index apart = count.hint() < 2 ? 1 : step;
  const auto map = [&](Indices at) {
    at[axis] = start + at[axis] * apart;
    return Mapped{at};
  };
  const auto inverse = [&](Indices at) {
    const Index past = at[axis] - start;
    at[axis] = count == 1 ? 0 : past / apart;
    return Mapped{at, count == 1 ? equal(past, 0) : allOf({past >= 0, past < count * apart, equal(past % apart, 0)})};
  };
  return makeView(source, sizes, map, inverse);
}

View selectView(const Indices& source, int axis, const Index& position) {
  axis = wrapAxis(axis, rankOf(source));
  const Index& size = source[axis];
  TSFUSER_CHECK(holds(position < size) && holds(position >= -size), "axis {} of size {} has no element {}", axis,
                size.hint(), position.hint());
  const Index place = size == 1 ? 0 : (holds(position < 0) ? position + size : position);
  return makeView(
      source, erased(source, axis), [&](const Indices& at) { return Mapped{inserted(at, axis, place)}; },
      [&](const Indices& at) {
        return Mapped{erased(at, axis), equal(at[axis], place)};
      });
}

View permuteView(const Indices& source, const std::vector<int>& order) {
  const int rank = rankOf(source);
  TSFUSER_CHECK(order.size() == source.size(), "an order of {} axes cannot permute {}", order.size(), rank);
  std::vector<int> axes;
  std::vector<int> places(rank, -1);
  for (const int given : order) {
    const int axis = wrapAxis(given, rank);
    TSFUSER_CHECK(places[axis] < 0, "axis {} is twice in the order", axis);
    places[axis] = static_cast<int>(axes.size());
    axes.push_back(axis);
  }
  if (std::is_sorted(axes.begin(), axes.end())) {
    return identityView(source);
  }
  return makeView(
      source, picked(source, axes), [&](const Indices& at) { return Mapped{picked(at, places)}; },
      [&](const Indices& at) { return Mapped{picked(at, axes)}; });
}

View reshapeView(const Indices& source, const Indices& sizes) {
  Indices shape = sizes;
  std::vector<AxisRun> runs;
  if (product(source).hint() != 0) {
    runs = matchRuns(source, sizes);
  }
  // Sizes that came as arguments are symbols of their own. In the source's terms, divisions cancel.
  for (const AxisRun& run : runs) {
    const Index count = product(picked(source, run.from));
    holds(equal(count, product(picked(sizes, run.to))));
    for (const int axis : run.to) {
      shape[axis] = run.to.size() == 1 ? count : (count.isConstant() ? Index(specialize(sizes[axis])) : sizes[axis]);
    }
  }
  if (shape == source) {
    return identityView(source);
  }
  return makeView(
      source, shape, [&](const Indices& at) { return regroup(at, shape, source, runs, false); },
      [&](const Indices& at) { return regroup(at, source, shape, runs, true); });
}

View unsqueezeView(const Indices& source, int axis) {
  axis = wrapAxis(axis, rankOf(source) + 1);
  View view = makeView(
      source, inserted(source, axis, 1), [&](const Indices& at) { return Mapped{erased(at, axis)}; },
      [&](const Indices& at) { return Mapped{inserted(at, axis, 0)}; }, View::Kind::Unsqueeze);
  view.axis = axis;
  return view;
}

View expandView(const Indices& source, const Indices& sizes) {
  const int added = rankOf(sizes) - rankOf(source);
  TSFUSER_CHECK(added >= 0, "cannot expand a tensor of rank {} to rank {}", source.size(), sizes.size());
  Indices shape;
  bool repeats = false;
  for (int k = 0; k < rankOf(sizes); ++k) {
    const Index old = k < added ? 1 : source[k - added];
    if (k >= added && holds(equal(sizes[k], -1))) {
      shape.push_back(old);
      continue;
    }
    TSFUSER_CHECK(old == 1 || holds(equal(old, sizes[k])), "cannot expand axis {} from size {} to {}", k, old.hint(),
                  sizes[k].hint());
    shape.push_back(old == 1 ? settleSize(sizes[k]) : old);
    repeats = repeats || shape.back() != old;
  }
  if (shape == source) {
    return identityView(source);
  }
  const auto map = [&](const Indices& at) {
    Mapped mapped;
    for (int k = 0; k < rankOf(source); ++k) {
      mapped.coordinates.push_back(source[k] == 1 ? 0 : at[k + added]);
    }
    return mapped;
  };
  const auto inverse = [&](Indices at) {
    at.insert(at.begin(), added, 0);
    return Mapped{at};
  };
  return makeView(source, shape, map, repeats ? MapFunction() : inverse, View::Kind::Expand);
}

View diagonalView(const Indices& source, int first, int second, const Index& offset) {
  first = wrapAxis(first, rankOf(source));
  second = wrapAxis(second, rankOf(source));
  TSFUSER_CHECK(first != second, "a diagonal needs two different axes");
  const Index row = holds(offset < 0) ? -offset : 0;
  const Index column = row + offset;
  const Index rows = source[first] - row;
  const Index columns = source[second] - column;
  const Index shorter = holds(rows <= columns) ? rows : columns;
  const auto others = [&](const Indices& values, const Index& last) {
    Indices result = erased(erased(values, std::max(first, second)), std::min(first, second));
    result.push_back(last);
    return result;
  };
  const auto map = [&](Indices at) {
    const Index along = at.back();
    at.pop_back();
    at = inserted(inserted(at, std::min(first, second), 0), std::max(first, second), 0);
    at[first] = along + row;
    at[second] = along + column;
    return Mapped{at};
  };
  return makeView(source, others(source, holds(shorter > 0) ? settleSize(shorter) : 0), map, [&](const Indices& at) {
    return Mapped{others(at, at[first] - row), equal(at[second], at[first] + offset)};
  });
}

std::pair<Index, Index> sliceBounds(const Index& size, const Index& start, const Index& stop, const Index& step) {
  TSFUSER_CHECK(holds(step > 0), "the step of a slice must be positive");
  const Index first = clampBound(start, size);
  const Index span = clampBound(stop, size) - first;
  if (!holds(span >= 0) || span == 0) {
    return {first, 0};
  }
  TSFUSER_SUPPORT(holds(step < kHuge), "the step of a slice is {}", step.hint());
  return {first, settleSize(ceilDiv(span, step))};
}

}  // namespace tsfuser
