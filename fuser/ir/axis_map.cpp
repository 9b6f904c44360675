#include "fuser/ir/axis_map.h"

#include <algorithm>

namespace tsfuser {
namespace {

bool matchAxes(const TensorView& producer, IterDomain* p, const TensorView& consumer, IterDomain* c, AxisMap& map) {
  if (map.consumerOf(p) != nullptr || map.producerOf(c) != nullptr) {
    return map.consumerOf(p) == c;
  }
  const Transform* ours = contains(producer.logical(), p) ? nullptr : transformMaking(producer, p);
  const Transform* theirs = transformMaking(consumer, c);
  if (ours == nullptr || theirs == nullptr) {
    // A borrowed axis may stand for any axis that the producer lacks.
    if (ours != nullptr || theirs != nullptr || !contains(producer.borrowedAxes(), p)) {
      return false;
    }
    map.add(p, c);
    return true;
  }
  if (!isSameStep(*ours, *theirs) || (p == ours->outer) != (c == theirs->outer)) {
    return false;
  }
  const Domain our_inputs = inputsOf(*ours);
  const Domain their_inputs = inputsOf(*theirs);
  for (size_t k = 0; k < our_inputs.size(); ++k) {
    if (!matchAxes(producer, our_inputs[k], consumer, their_inputs[k], map)) {
      return false;
    }
  }
  map.add(p, c);
  return true;
}

}  // namespace

IterDomain* AxisMap::consumerOf(const IterDomain* producer) const {
  const auto found = std::find_if(pairs_.begin(), pairs_.end(), [&](const Pair& p) { return p.first == producer; });
  return found == pairs_.end() ? nullptr : found->second;
}

IterDomain* AxisMap::producerOf(const IterDomain* consumer) const {
  const auto found = std::find_if(pairs_.begin(), pairs_.end(), [&](const Pair& p) { return p.second == consumer; });
  return found == pairs_.end() ? nullptr : found->first;
}

bool readsAligned(const TensorView& consumer, const TensorView& producer) {
  const Expr& expr = *consumer.definition();
  for (size_t k = 0; k < expr.operands.size(); ++k) {
    if (expr.operands[k] == &producer && !expr.isAligned(k)) {
      return false;
    }
  }
  return true;
}

AxisMap mapRoots(const TensorView& producer, const TensorView& consumer) {
  AxisMap map;
  if (!readsAligned(consumer, producer)) {
    return map;
  }
  const Expr& expr = *consumer.definition();
  size_t place = 0;
  for (IterDomain* axis : producer.logical()) {
    if (!axis->isReduction()) {
      while (expr.kind == ExprKind::Broadcast && expr.new_axes[place]) {
        ++place;
      }
      map.add(axis, consumer.root()[place++]);
    }
  }
  return map;
}

int matchLoops(const TensorView& producer, const TensorView& consumer, int count, AxisMap& map) {
  count = std::min({count, producer.nDims(), consumer.nDims()});
  for (int k = 0; k < count; ++k) {
    AxisMap extended = map;
    if (!matchAxes(producer, producer.axis(k), consumer, consumer.axis(k), extended)) {
      return k;
    }
    map = std::move(extended);
  }
  return count;
}

const Transform* transformMaking(const TensorView& tensor, const IterDomain* axis) {
  for (const Transform& step : tensor.transforms()) {
    if (step.kind == Transform::Kind::Merge ? step.whole == axis : step.outer == axis || step.inner == axis) {
      return &step;
    }
  }
  return nullptr;
}

const Transform* transformTaking(const TensorView& tensor, const IterDomain* axis) {
  for (const Transform& step : tensor.transforms()) {
    if (step.kind == Transform::Kind::Split ? step.whole == axis : step.outer == axis || step.inner == axis) {
      return &step;
    }
  }
  return nullptr;
}

Domain inputsOf(const Transform& transform) {
  return transform.kind == Transform::Kind::Split ? Domain{transform.whole} : Domain{transform.outer, transform.inner};
}

Domain outputsOf(const Transform& transform) {
  return transform.kind == Transform::Kind::Merge ? Domain{transform.whole} : Domain{transform.outer, transform.inner};
}

bool isSameStep(const Transform& a, const Transform& b) {
  return a.kind == b.kind && a.factor == b.factor && a.factor_is_inner == b.factor_is_inner;
}

int placeOf(const Domain& domain, const IterDomain* axis) {
  return static_cast<int>(std::find(domain.begin(), domain.end(), axis) - domain.begin());
}

bool contains(const Domain& domain, const IterDomain* axis) {
  return std::find(domain.begin(), domain.end(), axis) != domain.end();
}

}  // namespace tsfuser
