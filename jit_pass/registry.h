#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tsfuser {

// Gives all who ask with one key the same object, for as long as any of them holds it. Thread-safe.
template <typename T>
class Registry {
 public:
  // `make` gives a shared_ptr to a new object.
  template <typename Make>
  std::shared_ptr<T> findOrMake(const std::string& key, const Make& make) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (objects_.size() > 2 * size_after_sweep_) {
      for (auto entry = objects_.begin(); entry != objects_.end();) {
        entry = entry->second.expired() ? objects_.erase(entry) : std::next(entry);
      }
      size_after_sweep_ = objects_.size();
    }
    std::shared_ptr<T> object = objects_[key].lock();
    if (!object) {
      objects_[key] = object = make();
    }
    return object;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<T>> objects_;
  size_t size_after_sweep_ = 0;
};

}  // namespace tsfuser
