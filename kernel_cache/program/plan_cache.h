#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/program/plan.h"

namespace tsfuser {

// One Program's plans, least recently used out. Its lock is held only for the look-up.
class PlanCache {
 public:
  static constexpr size_t kMaxKeys = 256;
  // Plans with one key differ in int arguments, or in pinned values.
  static constexpr size_t kMaxPlansPerKey = 8;

  std::shared_ptr<const Plan> find(const Key& key, c10::ArrayRef<c10::IValue> arguments);
  void insert(const Key& key, std::shared_ptr<const Plan> plan);
  void clear();

 private:
  struct Entry {
    uint64_t hash = 0;
    std::vector<uint64_t> key;
    c10::SmallVector<std::shared_ptr<const Plan>, 1> plans;  // the newest first
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recently used first
  std::unordered_map<uint64_t, std::list<Entry>::iterator> by_hash_;
};

}  // namespace tsfuser
