// The primitives that put a new tensor before or after an existing one.

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ir/fusion.h"
#include "fuser/ir/reduction_identity.h"
#include "fuser/ir/schedule_editor.h"

namespace tsfuser {
namespace {

Domain freshAxes(const TensorView& source, const Domain& reduced = {}) {
  Domain root;
  for (const IterDomain* axis : source.axes()) {
    root.push_back(
        source.fusion()->newAxis(contains(reduced, axis) ? IterType::Reduction : axis->type(), axis->size()));
  }
  return root;
}

Expr copyOf(TensorView* source) {
  Expr expr;
  expr.operands = {source};
  return expr;
}

}  // namespace

TensorView* TensorView::rFactor(const std::vector<int>& axes) {
  TSFUSER_CHECK(definition_ != nullptr && definition_->kind == ExprKind::Reduce && logical_ == root_ && !axes.empty(),
                "cannot rFactor {}: that takes some axes of a reduction that rFactor did not make", name());
  Domain factored;
  for (const int place : axes) {
    TSFUSER_CHECK(axis(place)->isReduction(), "cannot rFactor axis {} of {}: it is not reduced", place, name());
    factored.push_back(axis(place));
  }
  Domain left;
  std::copy_if(loop_.begin(), loop_.end(), std::back_inserter(left),
               [&](const IterDomain* x) { return x->isReduction() && !contains(factored, x); });
  TSFUSER_CHECK(!left.empty(), "cannot rFactor axis {} of {}: no other reduced axis would be left", axes[0], name());
  for (const Transform& step : transforms_) {
    for (const IterDomain* input : inputsOf(step)) {
      TSFUSER_CHECK(!step.whole->isReduction() || input->isReduction() || transformMaking(*this, input) == nullptr,
                    "cannot rFactor axis {} of {}: a part of a broadcast axis is merged into its reduction", axes[0],
                    name());
    }
  }

  Expr rest = *definition_;
  TensorView* partial = ScheduleEditor::moveDefinition(*this);
  partial->definition_->number = reductionIdentity(rest.op, dtype_);
  ScheduleEditor::keepUnfactored(*partial, factored);
  rest.operands = {partial};
  ScheduleEditor::redefine(*this, freshAxes(*partial, left), std::move(rest));
  return partial;
}

TensorView* TensorView::cacheBefore() {
  TSFUSER_CHECK(definition_ != nullptr, "{} is an input, so nothing comes before it: use cacheAfter", name());
  TSFUSER_CHECK(definition_->kind != ExprKind::Write, "{} is a store, and has no value to cache", name());
  TensorView* cache = ScheduleEditor::moveDefinition(*this);
  ScheduleEditor::redefine(*this, freshAxes(*cache), copyOf(cache));
  return cache;
}

TensorView* TensorView::cacheAfter() {
  TSFUSER_CHECK(!uses_.empty(), "{} has no consumers, so nothing comes after it: use cacheBefore", name());
  const std::vector<Expr*> uses = uses_;
  TensorView* cache = fusion_->newTensor(dtype_, {});
  cache->compute_at_ = compute_at_;
  ScheduleEditor::redefine(*cache, freshAxes(*this), copyOf(this));
  for (Expr* use : uses) {
    if (use->kind != ExprKind::Write || use->operands[0] != this) {
      fusion_->replaceOperand(use, this, cache);
    }
  }
  return cache;
}

}  // namespace tsfuser
