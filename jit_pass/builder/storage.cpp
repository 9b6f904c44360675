#include "jit_pass/builder/storage.h"

#include <algorithm>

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

}  // namespace

TensorView* Storage::read(const ViewChain& chain) {
  std::vector<ViewStep*> stale;
  ViewStep* step = chain.get();
  for (; step != nullptr && step->writes != writes_; step = step->parent.get()) {
    stale.push_back(step);
  }
  TensorView* value = step != nullptr ? step->value : value_;
  for (auto next = stale.rbegin(); next != stale.rend(); ++next) {
    value = (*next)->detaches ? elementwise(Op::Detach, {value}, value->dtype()) : applyView(value, (*next)->view);
    (*next)->value = value;
    (*next)->writes = writes_;
  }
  return value;
}

void Storage::write(const ViewChain& chain, const Indices& placement, TensorView* values, bool bumps_version) {
  version_bumps_ += bumps_version ? 1 : 0;
  const Index count = product(chain ? chain->view.sizes : sizes_);
  if (count == 0) {
    return;
  }
  std::vector<std::pair<ViewStep*, TensorView*>> shown;
  for (ViewStep* step = chain.get(); step != nullptr; step = step->parent.get()) {
    shown.emplace_back(step, values);
    if (step->detaches) {
      shown.clear();
    }
    values = replaceView(read(step->parent), step->view, values);
  }
  value_ = values;
  ++writes_;
  for (const auto& [step, value] : shown) {
    step->value = value;
    step->writes = writes_;
  }

  is_all_written_ = is_all_written_ || count == product(sizes_);
  if (argument_ && !is_all_written_) {
    const auto is_same = [&](const Region& region) { return region.placement == placement; };
    regions_.erase(std::remove_if(regions_.begin(), regions_.end(), is_same), regions_.end());
    regions_.push_back({chain, placement});
  }
}

std::vector<Storage::Store> Storage::stores() {
  if (is_all_written_) {
    return {{value_, identityView(sizes_).map}};
  }
  std::vector<Store> stores;
  stores.reserve(regions_.size());
  for (const Region& region : regions_) {
    stores.push_back({read(region.chain), mapToBase(region.chain)});
  }
  return stores;
}

}  // namespace tsfuser
