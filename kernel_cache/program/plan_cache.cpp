#include "kernel_cache/program/plan_cache.h"

#include <algorithm>

namespace tsfuser {

std::shared_ptr<const Plan> PlanCache::find(const Key& key, c10::ArrayRef<c10::IValue> arguments) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (entries_.empty() || entries_.front().hash != key.hash()) {
    const auto found = by_hash_.find(key.hash());
    if (found == by_hash_.end()) {
      return nullptr;
    }
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  const Entry& entry = entries_.front();
  if (key.words().equals(entry.key)) {
    for (const std::shared_ptr<const Plan>& plan : entry.plans) {
      if (plan->takes(arguments)) {
        return plan;
      }
    }
  }
  return nullptr;
}

void PlanCache::insert(const Key& key, std::shared_ptr<const Plan> plan) {
  const std::lock_guard<std::mutex> lock(mutex_);
  auto found = by_hash_.find(key.hash());
  if (found == by_hash_.end() && entries_.size() < kMaxKeys) {
    found = by_hash_.emplace(key.hash(), entries_.emplace(entries_.begin())).first;
  } else if (found == by_hash_.end()) {
    // The oldest entry's memory is taken over.
    auto node = by_hash_.extract(entries_.back().hash);
    node.key() = key.hash();
    found = by_hash_.insert(std::move(node)).position;
  }
  entries_.splice(entries_.begin(), entries_, found->second);
  Entry& entry = entries_.front();
  if (!key.words().equals(entry.key)) {
    entry.hash = key.hash();
    entry.key.assign(key.words().begin(), key.words().end());
    entry.plans.clear();
  }
  auto& plans = entry.plans;
  plans.erase(std::remove_if(plans.begin(), plans.end(), [&](const auto& old) { return plan->replaces(*old); }),
              plans.end());
  if (plans.size() == kMaxPlansPerKey) {
    plans.pop_back();
  }
  plans.insert(plans.begin(), std::move(plan));
}

void PlanCache::clear() {
  const std::lock_guard<std::mutex> lock(mutex_);
  by_hash_.clear();
  entries_.clear();
}

}  // namespace tsfuser
