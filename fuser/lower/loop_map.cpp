#include "fuser/lower/loop_map.h"

#include <algorithm>

#include "fuser/disjoint_sets.h"
#include "fuser/error.h"

namespace tsfuser::lower {
namespace {

Domain startingAxes(const TensorView& tensor) {
  Domain axes = tensor.root();
  axes.insert(axes.end(), tensor.borrowedAxes().begin(), tensor.borrowedAxes().end());
  return axes;
}

bool isExpandedOutput(const TensorView& tensor, const IterDomain* axis) {
  return tensor.memoryType() == MemoryType::Global && axis->isBroadcast() && axis->size() != 1 &&
         contains(tensor.logical(), axis);
}

// Where the tensors of one loop ask for different types, the strongest is taken.
int strengthOf(ParallelType type) {
  return isLaunchParallel(type) ? 3 : type == ParallelType::Vectorize ? 2 : type == ParallelType::Unroll ? 1 : 0;
}

// `extent` as a constant if a guard has fixed its value, and otherwise as it is.
Index settled(const Index& extent) {
  return !extent.isConstant() && extent.node()->context->isGuarded(equal(extent, extent.hint())) ? extent.hint()
                                                                                                 : extent;
}

// Calls `visit` on `axis` of `producer` and on each axis that it is made from, back to the logical ones.
void forEachSource(const TensorView& producer, const IterDomain* axis,
                   const std::function<void(const IterDomain*)>& visit) {
  visit(axis);
  if (const Transform* step = contains(producer.logical(), axis) ? nullptr : transformMaking(producer, axis)) {
    for (const IterDomain* input : inputsOf(*step)) {
      forEachSource(producer, input, visit);
    }
  }
}

}  // namespace

LoopMap::LoopMap(const Tensors& computed, const LoopNests& nests) : nests_(nests) {
  facts_.resize(computed.empty() ? 0 : computed[0]->fusion()->axisCount());
  promote(computed);
  for (const TensorView* tensor : computed) {
    deriveExtents(*tensor);
  }
  for (const Nest& nest : nests.outermost) {
    bindLoop(nest, 0);
  }
  for (const TensorView* tensor : computed) {
    checkBindings(*tensor);
  }
}

void LoopMap::promote(const Tensors& computed) {
  DisjointSets classes(facts_.size());
  is_shared_.resize(facts_.size());
  for (const TensorView* consumer : computed) {
    for (const TensorView* producer : consumer->definition()->operands) {
      const int count = nests_.sharedLoops(producer, consumer);
      if (count == 0) {
        continue;
      }
      AxisMap map = mapRoots(*producer, *consumer);
      const int matched = matchLoops(*producer, *consumer, count, map);
      TSFUSER_CHECK(matched == count, "computeAt puts {} and {} in one loop, but their axes {} differ",
                    producer->name(), consumer->name(), matched);
      for (int k = 0; k < count; ++k) {
        forEachSource(*producer, producer->axis(k), [&](const IterDomain* axis) {
          classes.unite(axis->id(), map.consumerOf(axis)->id());
          is_shared_[axis->id()] = is_shared_[map.consumerOf(axis)->id()] = true;
        });
      }
    }
  }

  std::vector<const IterDomain*> concrete(facts_.size(), nullptr);
  for (const TensorView* tensor : computed) {
    for (const IterDomain* axis : tensor->root()) {
      if (!axis->isBroadcast() || isExpandedOutput(*tensor, axis)) {
        facts_[axis->id()] = {axis->size(), true, true};
        concrete[classes.find(axis->id())] = axis;
      }
    }
  }
  for (const TensorView* tensor : computed) {
    for (const IterDomain* axis : startingAxes(*tensor)) {
      const IterDomain* met = concrete[classes.find(axis->id())];
      if (met != nullptr && !varies(axis)) {
        facts_[axis->id()] = {met->size(), true, false};
      }
    }
  }
}

void LoopMap::deriveExtents(const TensorView& tensor) {
  for (const Transform& step : tensor.transforms()) {
    Facts& whole = facts_[step.whole->id()];
    Facts& outer = facts_[step.outer->id()];
    Facts& inner = facts_[step.inner->id()];
    if (step.kind == Transform::Kind::Merge) {
      for (const IterDomain* input : inputsOf(step)) {
        TSFUSER_CHECK(!step.whole->isReduction() || input->isReduction() || !facts_[input->id()].is_concrete,
                      "axis {} of {} reduces over a broadcast that another tensor in the same loop resolves",
                      firstReducedLoop(tensor), tensor.name());
      }
      whole = {outer.extent * inner.extent, outer.is_concrete || inner.is_concrete, outer.varies || inner.varies};
    } else if (whole.is_concrete) {
      outer = inner = {step.factor, true, whole.varies};
      (step.factor_is_inner ? outer : inner).extent = settled(ceilDiv(whole.extent, step.factor));
      for (const IterDomain* part : outputsOf(step)) {
        if (!whole.varies && !is_shared_[part->id()]) {
          facts_[part->id()] = {};
        }
      }
    }
  }
}

void LoopMap::bindLoop(const Nest& nest, int depth) {
  if (nest.children.empty()) {
    return;
  }
  const TensorView* leader = nest.members[0];
  const TensorView* binder = leader;
  for (const TensorView* member : nest.members) {
    const IterDomain* axis = member->axis(depth);
    const ParallelType type = binder->axis(depth)->parallelType();
    TSFUSER_CHECK(!isLaunchParallel(type) || !isLaunchParallel(axis->parallelType()) || type == axis->parallelType(),
                  "axis {} of {} is bound to {}, but {} binds the same loop to {}", depth, member->name(),
                  parallelTypeName(axis->parallelType()), binder->name(), parallelTypeName(type));
    binder = strengthOf(axis->parallelType()) > strengthOf(type) ? member : binder;
    const Index& wanted = extent(leader->axis(depth));
    TSFUSER_CHECK(extent(axis) == wanted || holds(equal(extent(axis), wanted)),
                  "axis {} of {} has extent {}, but {} gives the same loop {}", depth, member->name(),
                  extent(axis).hint(), leader->name(), wanted.hint());
  }
  const ParallelType type = binder->axis(depth)->parallelType();
  for (const TensorView* member : nest.members) {
    facts_[member->axis(depth)->id()].type = type;
  }
  if (isLaunchParallel(type)) {
    Index& most = launch_.emplace(type, 1).first->second;
    most = maxOf(most, extent(leader->axis(depth)));
  }
  for (const Nest& child : nest.children) {
    bindLoop(child, depth + 1);
  }
}

void LoopMap::checkBindings(const TensorView& tensor) const {
  for (int k = 0; k < tensor.nDims(); ++k) {
    const ParallelType type = parallelType(tensor.axis(k));
    for (int other = 0; other < k && isLaunchParallel(type); ++other) {
      TSFUSER_CHECK(parallelType(tensor.axis(other)) != type, "axis {} of {} is bound to {}, as axis {} is already", k,
                    tensor.name(), parallelTypeName(type), other);
    }
  }
}

AxisMap LoopMap::sameAxes(const TensorView& producer, const TensorView& consumer) const {
  AxisMap candidates = mapRoots(producer, consumer);
  matchLoops(producer, consumer, nests_.sharedLoops(&producer, &consumer), candidates);
  AxisMap same;
  for (const auto& [ours, theirs] : candidates.pairs()) {
    if (varies(ours) || extent(ours) == extent(theirs)) {
      same.add(ours, theirs);
    }
  }
  const std::vector<Transform>& steps = producer.transforms();
  for (size_t k = producer.rfactorTransforms(); k < steps.size(); ++k) {
    Domain inputs = inputsOf(steps[k]);
    const bool are_equal = std::all_of(inputs.begin(), inputs.end(), [&](const IterDomain* input) {
      return same.consumerOf(input) != nullptr && extent(input) == extent(same.consumerOf(input));
    });
    const Transform* theirs = are_equal ? transformTaking(consumer, same.consumerOf(inputs[0])) : nullptr;
    std::transform(inputs.begin(), inputs.end(), inputs.begin(),
                   [&](const IterDomain* x) { return same.consumerOf(x); });
    if (theirs != nullptr && isSameStep(steps[k], *theirs) && inputsOf(*theirs) == inputs) {
      const Domain our_outputs = outputsOf(steps[k]);
      const Domain their_outputs = outputsOf(*theirs);
      for (size_t n = 0; n < our_outputs.size(); ++n) {
        same.add(our_outputs[n], their_outputs[n]);
      }
    }
  }
  return same;
}

}  // namespace tsfuser::lower
