#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace tsfuser {

// Union-find over the numbers from 0 up. Each starts in a set of its own, and `find` gives the root that stands for a
// set.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count = 0) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  int add() { return parents_.emplace_back(static_cast<int>(parents_.size())); }

  int find(int element) const {
    while (parents_[element] != element) {
      element = parents_[element] = parents_[parents_[element]];
    }
    return element;
  }

  // The root of `kept` stays a root.
  void unite(int kept, int other) { parents_[find(other)] = find(kept); }

 private:
  mutable std::vector<int> parents_;
};

}  // namespace tsfuser
