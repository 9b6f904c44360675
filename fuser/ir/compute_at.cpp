// The primitives that give one tensor the loops of another.

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "fuser/error.h"
#include "fuser/ir/fusion.h"
#include "fuser/ir/schedule_editor.h"

namespace tsfuser {
namespace {

Domain firstLoops(const TensorView& tensor, int count) {
  return {tensor.loop().begin(), tensor.loop().begin() + count};
}

int wrapPosition(const TensorView& tensor, int position) {
  TSFUSER_CHECK(position >= -tensor.nDims() - 1 && position <= tensor.nDims(), "{} has {} axes, and so no position {}",
                tensor.name(), tensor.nDims(), position);
  return position < 0 ? position + tensor.nDims() + 1 : position;
}

// Constants and inputs are read where they are used, and have no loops.
bool hasLoops(const TensorView& tensor) {
  return tensor.definition() != nullptr && tensor.definition()->kind != ExprKind::Constant;
}

// `position`, less the loops at its end that `producer` has no part in.
int usefulPosition(const TensorView& producer, const TensorView& consumer, int position) {
  const Domain common = ScheduleEditor::loopsInCommon(producer, consumer);
  while (position > 0 && !contains(common, consumer.axis(position - 1))) {
    --position;
  }
  return position;
}

void shareLoops(TensorView& tensor, int position, ScheduleTransaction& transaction) {
  for (int k = 0; k < position; ++k) {
    TSFUSER_CHECK(!tensor.axis(k)->isReduction(), "cannot share axis {} of {} with its consumers: it is reduced", k,
                  tensor.name());
  }
  for (const Expr* use : tensor.uses()) {
    TensorView& consumer = *use->output;
    TSFUSER_CHECK(readsAligned(consumer, tensor), "cannot share axis 0 of {} with {}, which reads it at other places",
                  tensor.name(), consumer.name());
    AxisMap map = mapRoots(tensor, consumer);
    if (matchLoops(tensor, consumer, position, map) < position) {
      ScheduleEditor::takeLoops(transaction.edit(consumer), tensor, firstLoops(tensor, position));
    }
  }
  ScheduleEditor::setComputeAt(tensor, position);
}

Tensors neighboursOf(const TensorView& tensor) {
  Tensors neighbours = tensor.definition() == nullptr ? Tensors{} : tensor.definition()->operands;
  for (const Expr* use : tensor.uses()) {
    neighbours.push_back(use->output);
  }
  return neighbours;
}

}  // namespace

TensorView* TensorView::computeAt(TensorView* consumer, int position) {
  position = wrapPosition(*consumer, position);
  Tensors between;
  std::unordered_map<const TensorView*, int> positions;  // how many loops each tensor in `between` will share
  for (TensorView* tensor : dependencyOrder({consumer})) {
    const Expr* expr = tensor->definition();
    if (tensor == this || (expr != nullptr && std::any_of(expr->operands.begin(), expr->operands.end(),
                                                          [&](const auto* x) { return positions.count(x) != 0; }))) {
      between.push_back(tensor);
      positions.emplace(tensor, position);
    }
  }
  TSFUSER_CHECK(between.size() > 1, "cannot compute {} at axis {} of {}, which is not made from it", name(), position,
                consumer->name());

  ScheduleTransaction transaction;
  for (auto next = between.rbegin() + 1; next != between.rend() && hasLoops(**next); ++next) {
    TensorView& tensor = **next;
    const TensorView* reference = nullptr;
    int& depth = positions.at(&tensor);
    for (const Expr* use : tensor.uses()) {
      const auto found = positions.find(use->output);
      const int allowed = found == positions.end() ? position + 1 : usefulPosition(tensor, *use->output, found->second);
      if (allowed <= depth) {
        depth = allowed;
        reference = use->output;
      }
    }
    if (depth > 0) {
      ScheduleEditor::takeLoops(transaction.edit(tensor), *reference, firstLoops(*reference, depth));
      shareLoops(tensor, std::max(depth, tensor.compute_at_), transaction);
    }
  }
  transaction.commit();
  return this;
}

TensorView* TensorView::inlineAt(int position) {
  position = wrapPosition(*this, position);
  if (hasLoops(*this) && position > compute_at_) {
    ScheduleTransaction transaction;
    shareLoops(*this, position, transaction);
    transaction.commit();
  }
  return this;
}

TensorView* TensorView::scheduleLike(const TensorView* neighbour) {
  const Tensors neighbours = neighboursOf(*this);
  TSFUSER_CHECK(std::count(neighbours.begin(), neighbours.end(), neighbour) != 0,
                "{} is neither a producer nor a consumer of {}", neighbour->name(), name());
  const Domain loops = ScheduleEditor::loopsInCommon(*this, *neighbour);
  ScheduleTransaction transaction;
  ScheduleEditor::takeLoops(transaction.edit(*this), *neighbour, loops);
  transaction.commit();
  for (size_t k = 0; k < loops.size(); ++k) {
    loop_[k]->parallelize(loops[k]->parallelType());
  }
  return this;
}

void propagateSchedule(const TensorView* reference) {
  // A tensor takes its loops from the neighbour that can give it the most, so that none are lost through a reduction.
  struct Step {
    size_t loops;
    TensorView* target;
    const TensorView* source;
    bool operator<(const Step& other) const {
      return std::pair(loops, other.target->id()) < std::pair(other.loops, target->id());
    }
  };
  std::priority_queue<Step> steps;
  std::unordered_set<const TensorView*> done;
  const auto finish = [&](const TensorView* source) {
    done.insert(source);
    for (TensorView* target : neighboursOf(*source)) {
      steps.push({ScheduleEditor::loopsInCommon(*target, *source).size(), target, source});
    }
  };
  finish(reference);
  while (!steps.empty()) {
    const Step step = steps.top();
    steps.pop();
    if (step.loops > 0 && done.count(step.target) == 0) {
      finish(step.target->scheduleLike(step.source));
    }
  }
}

}  // namespace tsfuser
