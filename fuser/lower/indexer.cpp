#include "fuser/lower/indexer.h"

#include <algorithm>

namespace tsfuser::lower {
namespace {

Index joined(const LoopMap& map, const Transform& step, const Index& outer, const Index& inner) {
  return outer * map.extent(step.inner) + inner;
}

Index part(const LoopMap& map, const Transform& step, const IterDomain* axis, const Index& whole) {
  if (map.extent(step.outer) == 1) {
    return axis == step.outer ? 0 : whole;
  }
  return axis == step.outer ? whole / map.extent(step.inner) : whole % map.extent(step.inner);
}

}  // namespace

Index Position::along(const IterDomain* axis) const {
  const Domain& loops = tensor_.loop();
  if (const auto loop = std::find(loops.begin(), loops.end(), axis); loop != loops.end()) {
    return loop_values_[loop - loops.begin()];
  }
  for (const auto& [seen, value] : known_) {
    if (seen == axis) {
      return value;
    }
  }
  const Transform& step = *transformTaking(tensor_, axis);
  const Index value = step.kind == Transform::Kind::Split ? joined(map_, step, along(step.outer), along(step.inner))
                                                          : part(map_, step, axis, along(step.whole));
  known_.emplace_back(axis, value);
  return value;
}

Indices Position::coordinates(const Domain& axes) const {
  Indices values;
  for (const IterDomain* axis : axes) {
    values.push_back(map_.varies(axis) ? along(axis) : 0);
  }
  return values;
}

Index Position::inRange(const std::function<bool(const IterDomain*)>& matters) const {
  Indices conditions;
  const auto require = [&](const IterDomain* axis) {
    if (matters(axis)) {
      conditions.push_back(along(axis) < map_.extent(axis));
    }
  };
  // A launch dimension may be larger than an axis that is bound to it.
  for (const IterDomain* axis : tensor_.loop()) {
    if (isLaunchParallel(map_.parallelType(axis))) {
      require(axis);
    }
  }
  for (const Transform& step : tensor_.transforms()) {
    if (step.kind == Transform::Kind::Split) {
      require(step.whole);
    }
  }
  return allOf(conditions);
}

Index Position::atFirstCopy() const {
  Indices conditions;
  for (const Domain* axes : {&tensor_.root(), &tensor_.borrowedAxes()}) {
    for (const IterDomain* axis : *axes) {
      if (!map_.varies(axis) && map_.extent(axis) != 1) {
        conditions.push_back(along(axis) < 1);
      }
    }
  }
  return allOf(conditions);
}

ProducerPosition::ProducerPosition(const LoopMap& map, const TensorView& producer, const Position& consumer,
                                   Indices coordinates)
    : map_(map), producer_(producer), consumer_(consumer), coordinates_(std::move(coordinates)) {
  if (coordinates_.empty()) {
    same_ = map.sameAxes(producer, consumer.tensor());
  }
}

Index ProducerPosition::along(const IterDomain* axis) const {
  const IterDomain* theirs = same_.consumerOf(axis);
  if (theirs != nullptr && (map_.varies(axis) || (map_.varies(theirs) && map_.extent(axis) == map_.extent(theirs)))) {
    return consumer_.along(theirs);
  }
  if (!map_.varies(axis)) {
    return 0;  // every copy along a broadcast is the same
  }
  const Domain axes = producer_.axes();
  const auto logical = std::find(axes.begin(), axes.end(), axis);
  const Transform* step = logical == axes.end() ? transformMaking(producer_, axis) : nullptr;
  if (step == nullptr) {
    return coordinates_.at(logical - axes.begin());
  }
  return step->kind == Transform::Kind::Merge ? joined(map_, *step, along(step->outer), along(step->inner))
                                              : part(map_, *step, axis, along(step->whole));
}

}  // namespace tsfuser::lower
