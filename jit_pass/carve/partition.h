#pragma once

// Clustering of a dependency graph, apart from TorchScript.

#include <vector>

namespace tsfuser {

// A node of a block, or a run of nodes that must stay together. Units are numbered in an order in which they may run.
struct Unit {
  std::vector<int> dependencies;  // earlier units
  bool fusible = false;
  // Whether it launches a kernel, and so makes or changes device memory.
  bool works = false;
  // Whether it only makes views, so that it keeps the same memory alive wherever it runs.
  bool only_views = false;
  // Whether it only asks a tensor about its size or type. It stays with its last dependency, which made that tensor.
  bool reads_metadata = false;
  // Units whose devices differ never share a cluster. Negative if unknown.
  int device = -1;
};

// A cluster's members are at most this many unfusible, working units apart. Fusing across such a unit keeps its
// operands alive for longer, so without a bound a sum over all layers of a network would hold every layer's result.
constexpr int kMaxClusterSpan = 8;

// Returns every unit once, in clusters that may run in the order given. Each cluster is sorted, and is either fusible
// or one unit. With `horizontal`, independent clusters that share an operand or a consumer are joined too.
// Takes O(e + n log n) time for n units and e dependencies.
std::vector<std::vector<int>> partitionUnits(const std::vector<Unit>& units, bool horizontal);

}  // namespace tsfuser
