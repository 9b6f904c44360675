#include "fuser/ir/schedule_editor.h"

#include <algorithm>
#include <unordered_map>

#include "fuser/error.h"
#include "fuser/ir/fusion.h"

namespace tsfuser {
namespace {

bool isOperand(const TensorView& producer, const TensorView& consumer) {
  const Expr* expr = consumer.definition();
  return expr != nullptr && std::count(expr->operands.begin(), expr->operands.end(), &producer) != 0;
}

// Pairs the axes of a producer and its consumer. `target` is the one that is to take the loops of `reference`, and it
// may be either of the two. Its axes are "ours", and those of the reference are "theirs".
class Neighbours {
 public:
  Neighbours(const TensorView& target, const TensorView& reference)
      : target_(target),
        reference_(reference),
        is_producer_(isOperand(target, reference)),
        map_(is_producer_ ? mapRoots(target, reference) : mapRoots(reference, target)) {}

  int match(int count) {
    return is_producer_ ? matchLoops(target_, reference_, count, map_) : matchLoops(reference_, target_, count, map_);
  }
  IterDomain* ours(const IterDomain* theirs) const {
    return is_producer_ ? map_.producerOf(theirs) : map_.consumerOf(theirs);
  }
  void pair(IterDomain* our_axis, IterDomain* their_axis) {
    is_producer_ ? map_.add(our_axis, their_axis) : map_.add(their_axis, our_axis);
  }
  // The split or merge that makes `theirs`. Null for the axes at which the two tensors meet, which are the reference's
  // logical axes if it is the producer, and its root axes otherwise.
  const Transform* making(const IterDomain* theirs) const {
    return !is_producer_ && contains(reference_.logical(), theirs) ? nullptr : transformMaking(reference_, theirs);
  }
  // Whether the reference's axis `theirs` is split or merged from at least one axis that the target has too.
  bool isMadeFromOurs(const IterDomain* theirs) const {
    const Transform* step = making(theirs);
    if (step == nullptr) {
      return ours(theirs) != nullptr;
    }
    const Domain inputs = inputsOf(*step);
    return std::any_of(inputs.begin(), inputs.end(), [&](const IterDomain* input) { return isMadeFromOurs(input); });
  }

 private:
  const TensorView& target_;
  const TensorView& reference_;
  bool is_producer_;
  AxisMap map_;
};

}  // namespace

// Undoes the splits and merges that were made of `axis`, so that it is a loop again.
void ScheduleEditor::undo(TensorView& tensor, const IterDomain* axis, const TensorView& reference) {
  const Transform* taking = transformTaking(tensor, axis);
  if (taking == nullptr) {
    return;
  }
  const Transform step = *taking;
  const Domain outputs = outputsOf(step);
  TSFUSER_CHECK(static_cast<size_t>(taking - tensor.transforms_.data()) >= tensor.rfactor_transforms_,
                "cannot give {} the loops of {}: rFactor has fixed how its axis {} is split", tensor.name(),
                reference.name(), placeOf(tensor.root_, axis));
  for (const IterDomain* output : outputs) {
    undo(tensor, output, reference);
    tensor.checkNotShared(placeOf(tensor.loop_, output), "undo the split or merge of");
  }
  tensor.transforms_.erase(tensor.transforms_.begin() + (transformTaking(tensor, axis) - tensor.transforms_.data()));
  const Domain inputs = inputsOf(step);
  tensor.loop_.insert(tensor.loop_.begin() + placeOf(tensor.loop_, outputs[0]), inputs.begin(), inputs.end());
  for (const IterDomain* output : outputs) {
    tensor.loop_.erase(tensor.loop_.begin() + placeOf(tensor.loop_, output));
  }
}

void ScheduleEditor::takeLoops(TensorView& target, const TensorView& reference, const Domain& loops) {
  Neighbours pair(target, reference);
  const int count = static_cast<int>(loops.size());
  const int leading =
      static_cast<int>(std::mismatch(loops.begin(), loops.end(), reference.loop().begin()).first - loops.begin());
  if (pair.match(leading) == count) {
    return;
  }

  const std::function<IterDomain*(IterDomain*)> counterpart = [&](IterDomain* theirs) {
    if (IterDomain* known = pair.ours(theirs)) {
      return known;
    }
    const Transform* step = pair.making(theirs);
    if (step == nullptr) {
      IterDomain* borrowed = target.fusion_->newAxis(IterType::Broadcast, 1);
      target.borrowed_.push_back(borrowed);
      target.loop_.push_back(borrowed);
      pair.pair(borrowed, theirs);
      return borrowed;
    }
    Domain inputs = inputsOf(*step);
    std::transform(inputs.begin(), inputs.end(), inputs.begin(), counterpart);
    const Transform* same = transformTaking(target, inputs[0]);
    if (same == nullptr || !isSameStep(*same, *step) || inputsOf(*same) != inputs) {
      for (const IterDomain* input : inputs) {
        undo(target, input, reference);
      }
      const int first = placeOf(target.loop_, inputs[0]);
      step->kind == Transform::Kind::Split ? target.split(first, step->factor, step->factor_is_inner)
                                           : target.merge(first, placeOf(target.loop_, inputs[1]));
      same = &target.transforms_.back();
    }
    IterDomain* ours = theirs == step->whole ? same->whole : theirs == step->outer ? same->outer : same->inner;
    pair.pair(ours, theirs);
    return ours;
  };

  for (int k = 0; k < count; ++k) {
    const IterDomain* ours = counterpart(loops[k]);
    undo(target, ours, reference);
    target.reorder({{placeOf(target.loop_, ours), k}});
  }
}

Domain ScheduleEditor::loopsInCommon(const TensorView& target, const TensorView& reference) {
  const Neighbours pair(target, reference);
  Domain loops;
  std::copy_if(reference.loop().begin(), reference.loop().end(), std::back_inserter(loops),
               [&](const IterDomain* axis) { return pair.isMadeFromOurs(axis); });
  return loops;
}

void ScheduleEditor::copySchedule(const TensorView& from, TensorView& to,
                                  const std::function<Index(const Index&)>& translate) {
  std::unordered_map<const IterDomain*, IterDomain*> copies;
  for (size_t k = 0; k < from.root_.size(); ++k) {
    copies.emplace(from.root_[k], to.root_[k]);
    to.root_[k]->parallelize(from.root_[k]->parallelType());
  }
  const auto copy = [&](const IterDomain* axis) {
    IterDomain*& known = copies[axis];
    if (known == nullptr) {
      known = to.fusion_->newAxis(axis->type(), translate(axis->size()));
      known->parallelize(axis->parallelType());
    }
    return known;
  };
  const auto copyAll = [&](Domain domain) {
    std::transform(domain.begin(), domain.end(), domain.begin(), copy);
    return domain;
  };
  to.logical_ = copyAll(from.logical_);
  to.loop_ = copyAll(from.loop_);
  to.borrowed_ = copyAll(from.borrowed_);
  to.transforms_.clear();
  for (const Transform& step : from.transforms_) {
    to.transforms_.push_back({step.kind, copy(step.whole), copy(step.outer), copy(step.inner), translate(step.factor),
                              step.factor_is_inner});
  }
  to.rfactor_transforms_ = from.rfactor_transforms_;
  to.compute_at_ = from.compute_at_;
}

TensorView* ScheduleEditor::moveDefinition(TensorView& tensor) {
  Fusion& fusion = *tensor.fusion_;
  TensorView* moved = fusion.newTensor(tensor.dtype_, tensor.root_);
  moved->logical_ = tensor.logical_;
  moved->loop_ = tensor.loop_;
  moved->borrowed_ = tensor.borrowed_;
  moved->transforms_ = tensor.transforms_;
  moved->rfactor_transforms_ = tensor.rfactor_transforms_;
  moved->compute_at_ = tensor.compute_at_;
  return fusion.define(moved, *tensor.definition_);
}

void ScheduleEditor::keepUnfactored(TensorView& partial, const Domain& factored) {
  // The transforms that make reduced axes come first, as they now lead to the logical domain.
  const auto makesReduced = [](const Transform& step) { return step.whole->isReduction(); };
  partial.rfactor_transforms_ =
      std::stable_partition(partial.transforms_.begin(), partial.transforms_.end(), makesReduced) -
      partial.transforms_.begin();

  Domain logical;
  for (IterDomain* axis : partial.root_) {
    const Transform* taking = transformTaking(partial, axis);
    if (axis->isBroadcast() && taking != nullptr && taking->whole->isReduction()) {
      // The reduction has swallowed this broadcast, but consumers still expect one in its place.
      axis = partial.fusion_->newAxis(IterType::Broadcast, axis->size());
      partial.borrowed_.push_back(axis);
      partial.loop_.push_back(axis);
    }
    if (!axis->isReduction()) {
      logical.push_back(axis);
    }
  }
  for (IterDomain* axis : partial.loop_) {
    if (axis->isReduction()) {
      logical.push_back(axis);
      axis->type_ = contains(factored, axis) ? IterType::Reduction : IterType::Iteration;
    }
  }
  partial.logical_ = std::move(logical);
}

void ScheduleEditor::redefine(TensorView& tensor, const Domain& root, Expr expr) {
  const TensorView& source = *expr.operands[0];
  const int position = tensor.compute_at_;
  tensor.root_ = tensor.logical_ = tensor.loop_ = root;
  tensor.borrowed_.clear();
  tensor.transforms_.clear();
  tensor.rfactor_transforms_ = 0;
  tensor.compute_at_ = 0;
  tensor.fusion_->define(&tensor, std::move(expr));

  Domain loops;
  std::copy_if(source.loop().begin(), source.loop().end(), std::back_inserter(loops),
               [](const IterDomain* axis) { return !axis->isReduction(); });
  TensorView& producer = *tensor.definition_->operands[0];
  const int producer_position = std::exchange(producer.compute_at_, 0);
  takeLoops(tensor, source, loops);
  producer.compute_at_ = producer_position;
  for (size_t k = 0; k < loops.size(); ++k) {
    tensor.loop_[k]->parallelize(loops[k]->parallelType());
  }
  tensor.compute_at_ = position;
}

ScheduleTransaction::~ScheduleTransaction() {
  for (auto saved = saved_.rbegin(); saved != saved_.rend(); ++saved) {
    *saved->first = std::move(saved->second);
  }
}

TensorView& ScheduleTransaction::edit(TensorView& tensor) {
  saved_.emplace_back(&tensor, tensor);
  return tensor;
}

}  // namespace tsfuser
