#include "fuser/segment/components.h"

#include <algorithm>
#include <set>

#include "fuser/ir/sparse_matrix.h"
#include "fuser/segment/index_patterns.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// Some of a tensor's elements: the one at `coordinates`, for each point of `space`.
struct Region {
  IterationSpace space;
  Indices coordinates;

  // The same region with axes of `extents` in place of `axis`. `value` gives the old coordinate from the new ones.
  Region replacing(size_t axis, const Indices& extents, const std::function<Index(const Indices&)>& value) const {
    Indices all = space.extents(space.all());
    const auto place = static_cast<std::ptrdiff_t>(axis);
    all.insert(all.erase(all.begin() + place), extents.begin(), extents.end());
    IterationSpace next(space.context(), all, 0);
    Indices at = next.variables(next.all());
    const auto end = at.begin() + place + static_cast<std::ptrdiff_t>(extents.size());
    const Index old = value({at.begin() + place, end});
    at.insert(at.erase(at.begin() + place, end), old);
    return {std::move(next), IndexMap(space.variables(space.all()), {coordinates})(at).coordinates};
  }
};

// The ends of the parts of an axis, from 0 to its extent. Only constants divide it, so that no guard is needed.
std::vector<int64_t> partEnds(const Index& extent, const Indices& borders) {
  if (!extent.isConstant()) {
    return {};
  }
  std::set<int64_t> ends{0, extent.constant()};
  for (const Index& border : borders) {
    ends.insert(border.isConstant() ? std::clamp<int64_t>(border.constant(), 0, extent.constant()) : 0);
  }
  return {ends.begin(), ends.end()};
}

// Makes a component of each point of `region` along `axes`, whose extents are constants.
void addPoints(const Region& region, AxisSet axes, Decomposition& sets) {
  const IterationSpace& space = region.space;
  const AxisSet others = space.all() & ~axes;
  auto set =
      std::find_if(sets.begin(), sets.end(), [&](const ComponentSet& x) { return x.extents == space.extents(others); });
  set = set != sets.end() ? set : sets.insert(set, {space.extents(others), {}});
  const IndexMap at_point(space.variables(axes), {region.coordinates});
  for (int64_t k = 0; k < space.count(axes).constant(); ++k) {
    set->components.emplace_back(space.variables(others), at_point(unflattenPosition(k, space.extents(axes))));
  }
}

AxisSet shortAxes(const IterationSpace& space) {
  AxisSet axes = 0;
  for (size_t k = 0; k < space.axes().size(); ++k) {
    const Index& extent = space.axes()[k].extent;
    axes |= extent.isConstant() && extent.constant() <= kShortAxis ? axisBit(k) : 0;
  }
  return axes;
}

class Decomposer {
 public:
  Decomposer(const TensorView& values, ComponentIndices& indices) : values_(values), indices_(indices) {}

  // Divides `region` into the parts of cats, splits the axes that reshapes have merged, and then takes each point of
  // the axes that choose components. Returns false if that leaves a row that is no constant, or gives too many.
  bool add(const Region& region) {
    const IterationSpace& space = region.space;
    const std::vector<ComponentIndex> found = indices_.at(values_, region.coordinates);
    Borders borders;
    Indices choosing;
    for (const ComponentIndex& each : found) {
      addBorders(space, each.predicate, borders);
      choosing.push_back(each.index);
    }
    AxisSet axes = 0;
    for (const auto& [axis, positions] : borders) {
      const std::vector<int64_t> ends = partEnds(space.axes()[axis].extent, positions);
      if (ends.size() > 2 && (shortAxes(space) & axisBit(axis)) == 0) {
        return addParts(region, axis, ends);
      }
      axes |= ends.size() > 2 ? axisBit(axis) : 0;
    }
    if (const std::optional<AxisSplit> split = findSplit(space, choosing)) {
      const auto whole = [&](const Indices& at) { return at[0] * split->inner + at[1]; };
      return add(region.replacing(split->axis, {split->outer, split->inner}, whole));
    }
    for (const ComponentIndex& each : found) {
      const std::optional<AxisSet> own = axesChoosing(space, each.index);
      if (!own && each.is_row) {
        return false;
      }
      axes |= own.value_or(0);
    }
    components_ += space.count(axes).constant();
    if (components_ > kLongestSparseSide) {
      return false;
    }
    addPoints(region, axes, result);
    return true;
  }

  Decomposition result;

 private:
  // The axes that `index` varies along. None if it still varies at fixed points of those, or if it has a digit of a
  // long axis, whose other digits are channels.
  static std::optional<AxisSet> axesChoosing(const IterationSpace& space, const Index& index) {
    AxisSet axes = 0;
    bool is_possible = true;
    bool divides = false;
    forEachPart(index, [&](const Index& part) {
      divides = divides || takesDigit(part);
      if (isKind(part, IndexKind::Variable) || isKind(part, IndexKind::Symbol)) {
        const auto axis = std::find_if(space.axes().begin(), space.axes().end(),
                                       [&](const IterationSpace::Axis& x) { return x.variable == part; });
        is_possible = is_possible && axis != space.axes().end() && axis->extent.isConstant();
        axes |= axisBit(axis - space.axes().begin());
      }
    });
    return is_possible && (!divides || (axes & ~shortAxes(space)) == 0) ? std::optional(axes) : std::nullopt;
  }

  bool addParts(const Region& region, size_t axis, const std::vector<int64_t>& ends) {
    for (size_t k = 0; k + 1 < ends.size(); ++k) {
      const int64_t length = ends[k + 1] - ends[k];
      const auto shifted = [&](const Indices& at) { return at.empty() ? ends[k] : at[0] + ends[k]; };
      if (!add(region.replacing(axis, length == 1 ? Indices{} : Indices{length}, shifted))) {
        return false;
      }
    }
    return true;
  }

  const TensorView& values_;
  ComponentIndices& indices_;
  int64_t components_ = 0;
};

Region wholeTensor(IndexContext& context, const Indices& sizes) {
  Indices extents;
  std::copy_if(sizes.begin(), sizes.end(), std::back_inserter(extents), [](const Index& x) { return x.highest() > 1; });
  Region region{{context, extents, 0}, {}};
  auto axis = region.space.axes().begin();
  for (const Index& size : sizes) {
    region.coordinates.push_back(size.highest() <= 1 ? 0 : axis++->variable);
  }
  return region;
}

}  // namespace

std::optional<Decomposition> decompose(const TensorView& values, const Indices& sizes, ComponentIndices& indices) {
  Decomposer decomposer(values, indices);
  if (indices.hasComponents(values) && decomposer.add(wholeTensor(values.fusion()->indices(), sizes))) {
    return std::move(decomposer.result);
  }
  return std::nullopt;
}

Decomposition undivided(const TensorView& values, const Indices& sizes) {
  const Region whole = wholeTensor(values.fusion()->indices(), sizes);
  const bool has_rows = values.isMadeBy(ExprKind::SparseProduct) && sizes.back().highest() > 1;
  Decomposition sets;
  addPoints(whole, has_rows ? axisBit(whole.space.axes().size() - 1) : 0, sets);
  return sets;
}

}  // namespace tsfuser::segment
