#include "fuser/ir/tensor_view.h"

#include <algorithm>
#include <set>

#include "fuser/error.h"
#include "fuser/ir/fusion.h"
#include "fuser/ir/wrap_axis.h"

namespace tsfuser {

TensorView::TensorView(Fusion* fusion, int64_t id, DataType dtype, const Domain& root)
    : fusion_(fusion), id_(id), dtype_(dtype), root_(root), logical_(root), loop_(root) {}

std::string TensorView::name() const {
  return name_.empty() ? fmt::format("t{}", id_) : name_;
}

Domain TensorView::axes() const {
  Domain result;
  std::copy_if(logical_.begin(), logical_.end(), std::back_inserter(result),
               [](const IterDomain* axis) { return !axis->isReduction(); });
  return result;
}

int TensorView::rank() const {
  return static_cast<int>(
      std::count_if(logical_.begin(), logical_.end(), [](const IterDomain* axis) { return !axis->isReduction(); }));
}

Indices TensorView::sizes() const {
  Indices result;
  for (const IterDomain* axis : axes()) {
    result.push_back(axis->size());
  }
  return result;
}

void TensorView::setMemoryType(MemoryType type) {
  const bool on_chip = type == MemoryType::Local || type == MemoryType::Shared;
  if (definition_ == nullptr) {
    TSFUSER_CHECK(!on_chip, "{} is an input, and stays in global memory: give its cacheAfter() the memory type",
                  name());
  } else if (fusion_->isOutput(this)) {
    TSFUSER_CHECK(type == MemoryType::Global,
                  "{} is an output, and stays in global memory: give its cacheBefore() the memory type", name());
  } else {
    TSFUSER_CHECK(on_chip, "{} is an intermediate, so it is in registers or shared memory unless it is made an output",
                  name());
  }
  memory_type_ = type;
}

void TensorView::setLayout(Layout layout) {
  TSFUSER_CHECK(static_cast<int>(layout.strides.size()) == rank(), "{} has {} axes but was given {} strides", name(),
                rank(), layout.strides.size());
  layout_ = std::move(layout);
}

bool TensorView::isContiguous(int axis) const {
  const std::optional<bool> flag = layout_.contiguity.at(axis < 0 ? axis + rank() : axis);
  TSFUSER_ASSERT(flag.has_value(), "axis {} of {} is a broadcast, and has no contiguity", axis, name());
  return *flag;
}

int TensorView::wrapAxis(int axis) const {
  return tsfuser::wrapAxis(axis, nDims(), this);
}

IterDomain* TensorView::axis(int axis) const {
  return loop_[wrapAxis(axis)];
}

int TensorView::producerPosition() const {
  int position = 0;
  if (definition_ != nullptr) {
    for (const TensorView* operand : definition_->operands) {
      position = std::max(position, operand->compute_at_);
    }
  }
  return position;
}

void TensorView::checkNotShared(int axis, const char* action) const {
  TSFUSER_CHECK(axis >= compute_at_, "cannot {} axis {} of {}: computeAt shares that loop with its consumers", action,
                axis, name());
  TSFUSER_CHECK(axis >= producerPosition(), "cannot {} axis {} of {}: computeAt shares that loop with a producer",
                action, axis, name());
}

TensorView* TensorView::split(int axis, const Index& factor, bool factor_is_inner) {
  axis = wrapAxis(axis);
  checkNotShared(axis, "split");
  IterDomain* whole = loop_[axis];
  TSFUSER_CHECK(factor.isHost() && factor.highest() > 0, "cannot split axis {} of {} by {}: a factor is positive", axis,
                name(), toString(factor));
  TSFUSER_CHECK(whole->parallelType() == ParallelType::Serial, "cannot split axis {} of {}: it is bound to {}", axis,
                name(), parallelTypeName(whole->parallelType()));
  const Index other = ceilDiv(whole->size(), factor);
  IterDomain* outer = fusion_->newAxis(whole->type(), factor_is_inner ? other : factor);
  IterDomain* inner = fusion_->newAxis(whole->type(), factor_is_inner ? factor : other);
  transforms_.push_back({Transform::Kind::Split, whole, outer, inner, factor, factor_is_inner});
  loop_[axis] = outer;
  loop_.insert(loop_.begin() + axis + 1, inner);
  return this;
}

TensorView* TensorView::merge(int outer, int inner) {
  outer = wrapAxis(outer);
  inner = wrapAxis(inner);
  TSFUSER_CHECK(outer != inner, "cannot merge axis {} of {} with itself", outer, name());
  for (const int axis : {outer, inner}) {
    checkNotShared(axis, "merge");
    TSFUSER_CHECK(loop_[axis]->parallelType() == ParallelType::Serial, "cannot merge axis {} of {}: it is bound to {}",
                  axis, name(), parallelTypeName(loop_[axis]->parallelType()));
  }
  IterDomain* a = loop_[outer];
  IterDomain* b = loop_[inner];
  TSFUSER_CHECK(a->type() == b->type() || a->isBroadcast() || b->isBroadcast(),
                "cannot merge axis {} of {} with axis {}: only one of them is reduced", outer, name(), inner);
  const IterType type = a->isBroadcast() ? b->type() : a->type();
  const Index size = type == IterType::Broadcast ? a->size() * b->size() : a->extent() * b->extent();
  IterDomain* whole = fusion_->newAxis(type, size);
  transforms_.push_back({Transform::Kind::Merge, whole, a, b, 0, true});
  loop_[std::min(outer, inner)] = whole;
  loop_.erase(loop_.begin() + std::max(outer, inner));
  return this;
}

TensorView* TensorView::reorder(const std::map<int, int>& old_to_new) {
  Domain order(loop_.size(), nullptr);
  std::set<int> moved;
  for (const auto& [from, to] : old_to_new) {
    TSFUSER_CHECK(order[wrapAxis(to)] == nullptr, "cannot reorder two axes of {} to axis {}", name(), to);
    TSFUSER_CHECK(moved.insert(wrapAxis(from)).second, "cannot reorder axis {} of {} twice", from, name());
    order[wrapAxis(to)] = loop_[wrapAxis(from)];
  }
  auto free_place = order.begin();
  for (int k = 0; k < nDims(); ++k) {
    if (moved.count(k) == 0) {
      free_place = std::find(free_place, order.end(), nullptr);
      *free_place = loop_[k];
    }
  }
  for (int k = 0; k < nDims(); ++k) {
    if (order[k] != loop_[k]) {
      checkNotShared(k, "move");
    }
  }
  loop_ = std::move(order);
  return this;
}

}  // namespace tsfuser
