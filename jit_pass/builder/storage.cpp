#include "jit_pass/builder/storage.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <unordered_set>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {
namespace {

IndexMap mapToBase(const ViewChain& chain) {
  return {FusionGuard::current().indices(), chain->view.sizes, [&](Indices at) {
            for (const ViewStep* step = chain.get(); step != nullptr; step = step->parent.get()) {
              at = step->view.map(at).coordinates;
            }
            return Mapped{at};
          }};
}

bool hasWrittenAncestor(const ViewStep& view) {
  const ViewStep* step = view.parent.get();
  while (step != nullptr && !step->is_written) {
    step = step->parent.get();
  }
  return step != nullptr;
}

}  // namespace

void Storage::carryWriteTo(const ViewStep* ancestor) {
  for (; carried_to_.get() != ancestor; carried_to_ = ViewChain(carried_to_->parent)) {
    ViewStep* parent = carried_to_->parent.get();
    TensorView*& shown = parent != nullptr ? parent->value : value_;
    shown = replaceView(shown, carried_to_->view, carried_to_->value);
    if (parent != nullptr) {
      parent->writes = writes_;
      parent->lacks_write = false;
    }
  }
}

TensorView* Storage::read(const ViewChain& chain) {
  std::vector<ViewStep*> stale;
  ViewStep* step = chain.get();
  for (; step != nullptr && step->writes != writes_ && !step->lacks_write; step = step->parent.get()) {
    stale.push_back(step);
  }
  if (step == nullptr || step->lacks_write) {
    carryWriteTo(step);
  }
  TensorView* value = step != nullptr ? step->value : value_;
  for (auto next = stale.rbegin(); next != stale.rend(); ++next) {
    value = (*next)->detaches ? elementwise(Op::Detach, {value}, value->dtype()) : applyView(value, (*next)->view);
    (*next)->value = value;
    (*next)->writes = writes_;
  }
  return value;
}

void Storage::write(const ViewChain& chain, const Indices& geometry, TensorView* values, bool bumps_version) {
  version_bumps_ += bumps_version ? 1 : 0;
  const Index count = product(chain ? chain->view.sizes : sizes_);
  if (count == 0) {
    return;
  }
  // After this read, each view above the written one is either up to date or known to lack a write.
  read(chain ? chain->parent : nullptr);
  bool is_detached = false;
  for (ViewStep* step = chain.get(); step != nullptr && !step->lacks_write; step = step->parent.get()) {
    TSFUSER_SUPPORT(step->view.inverse.has_value(), "cannot write through a view that shows an element twice");
    step->lacks_write = step != chain.get();
    is_detached = is_detached || step->detaches;
  }
  ++writes_;
  carried_to_ = chain;
  if (chain) {
    chain->value = values;
    chain->writes = writes_;
    chain->is_written = true;
  } else {
    value_ = values;
  }
  if (is_detached) {
    // `values` may carry gradients, which a detached view must not show. So every view is read again from the base.
    carryWriteTo(nullptr);
    ++writes_;
  }

  is_all_written_ = is_all_written_ || count == product(sizes_);
  if (argument_ && !is_all_written_) {
    regions_.push_back({chain, geometry});
  }
}

std::vector<Storage::Store> Storage::stores() {
  if (is_all_written_) {
    return {{read(nullptr), identityView(sizes_).map}};
  }
  std::vector<Store> stores;
  std::unordered_set<Indices, c10::hash<Indices>> stored;
  for (auto region = regions_.rbegin(); region != regions_.rend(); ++region) {
    if (!hasWrittenAncestor(*region->chain) && stored.insert(region->geometry).second) {
      stores.push_back({read(region->chain), mapToBase(region->chain)});
    }
  }
  std::reverse(stores.begin(), stores.end());
  return stores;
}

}  // namespace tsfuser
