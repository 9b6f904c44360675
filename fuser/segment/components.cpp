#include "fuser/segment/components.h"

#include <algorithm>
#include <set>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/fusion.h"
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

// Follows the element of a region towards memory, as a loop nest would, and notes the indices that it meets.
class Probe {
 public:
  Probe(const TensorView& values, const Region& region, const WorkEstimates& estimates)
      : space_(region.space), estimates_(estimates), is_reduction_(estimates.at(&values).reduction != nullptr) {
    reach(&values, region.coordinates);
    while (!pending_.empty()) {
      const auto [tensor, at] = std::move(pending_.back());
      pending_.pop_back();
      follow(*tensor->definition(), at);
    }
  }

  std::unordered_set<const TensorView*> covered;
  AxisSet row_axes = 0;  // along which the rows of sparse products change
  Indices read_coordinates;
  Borders borders;
  Borders borders_before_products;  // those with a sparse product on one side

 private:
  using Element = std::pair<const TensorView*, Indices>;

  // A coordinate that the loop nest will run through by itself.
  Index anywhere(const Index& extent) {
    return extent == 1 ? 0 : free_.try_emplace(extent, space_.context().variable(extent)).first->second;
  }

  void reach(const TensorView* tensor, Indices at) {
    const WorkEstimate& work = estimates_.at(tensor);
    // A long reduction on the way is stored, unless the tensor being decomposed is just elementwise work on it.
    if (work.reduction != nullptr ? !is_reduction_ : !cost::isRecomputable(*tensor)) {
      return;
    }
    const Indices extents = extentsOf(*tensor);
    at.resize(extents.size());
    std::vector<size_t> key{static_cast<size_t>(tensor->id())};
    for (size_t k = 0; k < at.size(); ++k) {
      at[k] = extents[k] == 1 ? 0 : at[k];
      key.push_back(at[k].hash());
    }
    // A chain of stencils or cats has ever more coordinates, and those further on say little that is new.
    if (visits_[tensor] < kMostProbesOfTensor && seen_.insert(std::move(key)).second) {
      ++visits_[tensor];
      covered.insert(tensor);
      pending_.emplace_back(tensor, std::move(at));
    }
  }

  void noteCondition(const Index& condition, const TensorView& tensor) {
    addBorders(space_, condition, borders);
    if (estimates_.at(&tensor).uses_sparse_product) {
      addBorders(space_, condition, borders_before_products);
    }
  }

  void followRead(const Expr& expr, const Indices& at) {
    if (expr.operands.size() > 1) {
      return;
    }
    const Mapped mapped = expr.map(at);
    if (mapped.predicate != 0) {
      noteCondition(mapped.predicate, *expr.output);
      read_coordinates.insert(read_coordinates.end(), mapped.coordinates.begin(), mapped.coordinates.end());
      reach(expr.operands[0], mapped.coordinates);
    }
  }

  void followElementwise(const Expr& expr, const Indices& at) {
    Tensors operands = expr.operands;
    if (choosesByPosition(expr)) {
      const Index condition = positionCondition(expr, at);
      noteCondition(condition, *expr.output);
      operands = condition.isConstant() ? Tensors{operands[condition == 0 ? 2 : 1]} : operands;
    }
    for (const TensorView* operand : operands) {
      reach(operand, at);
    }
  }

  void follow(const Expr& expr, Indices at) {
    if (expr.kind == ExprKind::Read) {
      followRead(expr, at);
    } else if (expr.kind == ExprKind::Elementwise) {
      followElementwise(expr, at);
    } else if (expr.kind == ExprKind::Broadcast) {
      reach(expr.operands[0], operandCoordinates(expr, at));
    } else if (expr.kind == ExprKind::Reduce) {
      Indices reduced = reducedSizes(*expr.output);
      std::transform(reduced.begin(), reduced.end(), reduced.begin(), [&](const Index& x) { return anywhere(x); });
      reach(expr.operands[0], reducedCoordinates(*expr.output, at, reduced));
    } else if (expr.kind == ExprKind::SparseProduct) {
      for (size_t k = 0; k < space_.axes().size(); ++k) {
        row_axes |= dependsOn(at.back(), space_.axes()[k].variable) ? axisBit(k) : 0;
      }
      at.back() = anywhere(expr.matrix->columns);
      reach(expr.operands[0], at);
    }
  }

  const IterationSpace& space_;
  const WorkEstimates& estimates_;
  bool is_reduction_;
  std::vector<Element> pending_;
  std::set<std::vector<size_t>> seen_;
  std::unordered_map<const TensorView*, size_t> visits_;
  std::unordered_map<Index, Index> free_;  // by extent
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

class Decomposer {
 public:
  Decomposer(const TensorView& values, const WorkEstimates& estimates) : values_(values), estimates_(estimates) {}

  // Divides `region` into the parts of cats, splits the axes that reshapes have merged, and then takes each point of
  // the axes that choose rows as a component. Returns false if that gives too many. `digits` are such axes, too.
  bool add(const Region& region, AxisSet digits = 0) {
    const IterationSpace& space = region.space;
    Probe probe(values_, region, estimates_);
    for (const auto& [axis, borders] : digits == 0 ? probe.borders_before_products : Borders{}) {
      if (const Index extent = space.axes()[axis].extent; partEnds(extent, borders).size() > 2) {
        return addParts(region, axis, partEnds(extent, probe.borders[axis]));
      }
    }
    if (const std::optional<AxisSplit> split = findSplit(space, probe.read_coordinates)) {
      const auto whole = [&](const Indices& at) { return at[0] * split->inner + at[1]; };
      // The parts of a cat that have no sparse product then get the same extents as those that have one.
      const bool is_short = split->inner.isConstant() && split->inner.constant() <= kShortAxis;
      const AxisSet outer = digits & (axisBit(split->axis + 1) - 1);
      const bool is_digit =
          (digits & axisBit(split->axis)) != 0 || (is_short && split->axis + 1 == space.axes().size());
      return add(region.replacing(split->axis, {split->outer, split->inner}, whole),
                 outer | (digits & ~outer) << 1 | (is_digit ? axisBit(split->axis + 1) : 0));
    }
    result.covered.merge(probe.covered);
    return addPoints(region, probe.row_axes | digits);
  }

  // Makes a component of each point along `axes`.
  bool addPoints(const Region& region, AxisSet axes) {
    const IterationSpace& space = region.space;
    const Index count = space.count(axes);
    if (!count.isConstant() || (components_ += count.constant()) > kLongestSparseSide) {
      return false;
    }
    const AxisSet others = space.all() & ~axes;
    auto set = std::find_if(result.sets.begin(), result.sets.end(),
                            [&](const ComponentSet& x) { return x.extents == space.extents(others); });
    set = set != result.sets.end() ? set : result.sets.insert(set, {space.extents(others), {}});
    for (int64_t k = 0; k < count.constant(); ++k) {
      const IndexMap at_point(space.variables(axes), {region.coordinates});
      set->components.emplace_back(space.variables(others), at_point(unflattenPosition(k, space.extents(axes))));
    }
    return true;
  }

  Decomposition result;

 private:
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
  const WorkEstimates& estimates_;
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

Decomposition decompose(const TensorView& values, const Indices& sizes, const WorkEstimates& estimates) {
  const Region whole = wholeTensor(values.fusion()->indices(), sizes);
  if (Decomposer decomposer(values, estimates); estimates.at(&values).uses_sparse_product && decomposer.add(whole)) {
    return std::move(decomposer.result);
  }
  // A sparse product's own rows are never too many.
  const bool has_rows = values.definition() != nullptr && values.definition()->kind == ExprKind::SparseProduct &&
                        sizes.back().highest() > 1;
  Decomposer decomposer(values, estimates);
  decomposer.addPoints(whole, has_rows ? axisBit(whole.space.axes().size() - 1) : 0);
  return std::move(decomposer.result);
}

}  // namespace tsfuser::segment
