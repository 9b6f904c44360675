#include "fuser/schedule/kernel_graph.h"

#include <algorithm>
#include <cmath>

#include "fuser/error.h"

namespace tsfuser::schedule {
namespace {

constexpr size_t kMostAxes = 63;

bool isSameNumber(const Number& a, const Number& b) {
  const double* x = std::get_if<double>(&a);
  const double* y = std::get_if<double>(&b);
  if (x == nullptr || y == nullptr) {
    return a == b;
  }
  return (*x == *y || (std::isnan(*x) && std::isnan(*y))) && std::signbit(*x) == std::signbit(*y);
}

}  // namespace

KernelGraph::KernelGraph(IndexContext& context, const Indices& extents, AxisSet reduced)
    : context_(context), reduced_(reduced) {
  TSFUSER_SUPPORT(extents.size() <= kMostAxes, "a kernel has at most {} axes", kMostAxes);
  for (const Index& extent : extents) {
    axes_.push_back({extent, context.variable(extent)});
  }
}

Indices KernelGraph::extents(AxisSet axes) const {
  Indices result;
  for (size_t k = 0; k < axes_.size(); ++k) {
    if ((axes & axisBit(k)) != 0) {
      result.push_back(axes_[k].extent);
    }
  }
  return result;
}

Indices KernelGraph::variables(AxisSet axes) const {
  Indices result;
  for (size_t k = 0; k < axes_.size(); ++k) {
    if ((axes & axisBit(k)) != 0) {
      result.push_back(axes_[k].variable);
    }
  }
  return result;
}

AxisSet KernelGraph::axesOf(const Index& index) const {
  AxisSet result = 0;
  forEachVariable(index, [&](const Index& variable) {
    const auto axis = std::find_if(axes_.begin(), axes_.end(), [&](const Axis& x) { return x.variable == variable; });
    result |= axis == axes_.end() ? looked_up_.at(variable)->axes : axisBit(axis - axes_.begin());
  });
  return result;
}

AxisSet KernelGraph::axesOf(const Indices& indices) const {
  AxisSet result = 0;
  for (const Index& index : indices) {
    result |= axesOf(index);
  }
  return result;
}

size_t KernelGraph::Hash::operator()(const Value* value) const {
  size_t hash = static_cast<size_t>(value->kind) * 131 + static_cast<size_t>(value->op) + 31 * value->index.hash() +
                std::hash<const Array*>()(value->array) + std::hash<Number>()(value->number);
  for (const Value* operand : value->operands) {
    hash = hash * 1000003 + operand->id;
  }
  return hash;
}

bool KernelGraph::Equal::operator()(const Value* a, const Value* b) const {
  return a->kind == b->kind && a->dtype == b->dtype && a->op == b->op && a->approximate == b->approximate &&
         a->array == b->array && a->index == b->index && a->guard == b->guard && a->operands == b->operands &&
         isSameNumber(a->number, b->number);
}

const Value* KernelGraph::add(Value value) {
  for (const Index& index : {value.index, value.guard}) {
    value.axes |= axesOf(index);
    forEachVariable(index, [&](const Index& variable) {
      const auto found = looked_up_.find(variable);
      if (found != looked_up_.end() && std::count(value.lookups.begin(), value.lookups.end(), variable) == 0) {
        value.lookups.push_back(variable);
        value.operands.push_back(found->second);
      }
    });
  }
  if (const auto found = interned_.find(&value); found != interned_.end() && !value.isStore()) {
    return *found;
  }
  for (const Value* operand : value.operands) {
    value.axes |= operand->axes;
    value.stage = std::max(value.stage, operand->stage);
  }
  if (value.kind == Value::Kind::Reduce) {
    value.axes &= ~reduced_;
    ++value.stage;
  }
  value.id = values_.size();
  const Value* added = &values_.emplace_back(std::move(value));
  interned_.insert(added);
  return added;
}

Index KernelGraph::lookup(const Value* value, const Index& extent) {
  const auto [place, is_new] = lookup_of_.emplace(value, 0);
  if (is_new) {
    place->second = context_.variable(extent);
    looked_up_.emplace(place->second, value);
  }
  return place->second;
}

Values KernelGraph::live() const {
  std::vector<bool> is_live(values_.size(), false);
  for (const Value* root : roots) {
    is_live[root->id] = true;
  }
  Values result;
  for (auto value = values_.rbegin(); value != values_.rend(); ++value) {
    if (is_live[value->id]) {
      result.push_back(&*value);
      for (const Value* operand : value->operands) {
        is_live[operand->id] = true;
      }
    }
  }
  std::reverse(result.begin(), result.end());
  return result;
}

void KernelGraph::showMultiple(size_t axis, int64_t factor) {
  const Index extent = axes_[axis].extent;
  context_.notePositive(extent / factor);
  const Index shown = extent / factor * factor;
  const auto rewrite = [&](const Index& index) {
    return index == extent ? shown
                           : substitute(index, [&](const Index& leaf) { return leaf == extent ? shown : leaf; });
  };
  for (Axis& each : axes_) {
    each.extent = rewrite(each.extent);
  }
  interned_.clear();
  for (Value& value : values_) {
    value.index = rewrite(value.index);
    value.guard = rewrite(value.guard);
  }
}

}  // namespace tsfuser::schedule
