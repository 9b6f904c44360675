#pragma once

#include <numeric>
#include <vector>

namespace tsfuser::lower {

// Union-find over the numbers below `count`.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  size_t find(size_t member) {
    while (parents_[member] != member) {
      member = parents_[member] = parents_[parents_[member]];
    }
    return member;
  }
  void join(size_t a, size_t b) { parents_[find(b)] = find(a); }

 private:
  std::vector<size_t> parents_;
};

}  // namespace tsfuser::lower
