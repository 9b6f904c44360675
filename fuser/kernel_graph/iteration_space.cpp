#include "fuser/kernel_graph/iteration_space.h"

#include <algorithm>

#include "fuser/error.h"

namespace tsfuser {
namespace {

constexpr size_t kMostAxes = 63;

Indices pick(const std::vector<IterationSpace::Axis>& axes, AxisSet chosen, Index IterationSpace::Axis::*field) {
  Indices result;
  for (size_t k = 0; k < axes.size(); ++k) {
    if ((chosen & axisBit(k)) != 0) {
      result.push_back(axes[k].*field);
    }
  }
  return result;
}

}  // namespace

IterationSpace::IterationSpace(IndexContext& context, const Indices& extents, AxisSet reduced) : context_(&context) {
  for (size_t k = 0; k < extents.size(); ++k) {
    insertAxis(k, extents[k], (reduced & axisBit(k)) != 0);
  }
}

void IterationSpace::insertAxis(size_t position, const Index& extent, bool is_reduced) {
  TSFUSER_SUPPORT(axes_.size() < kMostAxes, "a kernel has at most {} axes", kMostAxes);
  context_->notePositive(extent);
  axes_.insert(axes_.begin() + static_cast<std::ptrdiff_t>(position), {extent, context_->variable(extent), is_reduced});
}

Index IterationSpace::addLookupVariable(const Index& extent, AxisSet axes) {
  const Index variable = context_->variable(extent);
  lookup_coordinates_.emplace(variable, variables(axes));
  return variable;
}

AxisSet IterationSpace::reduced() const {
  AxisSet result = 0;
  for (size_t k = 0; k < axes_.size(); ++k) {
    result |= axes_[k].is_reduced ? axisBit(k) : 0;
  }
  return result;
}

Indices IterationSpace::extents(AxisSet axes) const {
  return pick(axes_, axes, &Axis::extent);
}

Indices IterationSpace::variables(AxisSet axes) const {
  return pick(axes_, axes, &Axis::variable);
}

Indices IterationSpace::regroup(AxisSet axes, const Indices& sizes) const {
  return regroupCoordinates(variables(axes), extents(axes), sizes);
}

AxisSet IterationSpace::axesOf(const Index& index) const {
  AxisSet result = 0;
  forEachVariable(index, [&](const Index& variable) {
    const auto axis = std::find_if(axes_.begin(), axes_.end(), [&](const Axis& x) { return x.variable == variable; });
    result |= axis == axes_.end() ? axesOf(lookup_coordinates_.at(variable)) : axisBit(axis - axes_.begin());
  });
  return result;
}

AxisSet IterationSpace::axesOf(const Indices& indices) const {
  AxisSet result = 0;
  for (const Index& index : indices) {
    result |= axesOf(index);
  }
  return result;
}

}  // namespace tsfuser
