#include "jit_pass/carve/partition.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <queue>
#include <utility>

#include "fuser/disjoint_sets.h"
#include "fuser/error.h"

namespace tsfuser {
namespace {

// What decides whether two clusters may be joined.
struct Extent {
  // The numbers of unfusible, working units that come before the first member and before the last.
  int first = std::numeric_limits<int>::max();
  int last = 0;
  int device = -1;
  bool works = false;
};

std::optional<Extent> joined(const Extent& a, const Extent& b) {
  const Extent both{std::min(a.first, b.first), std::max(a.last, b.last), std::max(a.device, b.device),
                    a.works || b.works};
  const bool one_device = a.device < 0 || b.device < 0 || a.device == b.device;
  return one_device && both.last - both.first <= kMaxClusterSpan ? std::optional(both) : std::nullopt;
}

// The graph of clusters, each named by its root unit.
struct Contraction {
  std::vector<std::vector<int>> producers;
  std::vector<std::vector<int>> consumers;
  std::vector<int> order;
};

class Partition {
 public:
  explicit Partition(const std::vector<Unit>& units) : units_(units), sets_(units.size()), extents_(units.size()) {
    int passed = 0;
    for (int u = 0; u < size(); ++u) {
      const Unit& unit = units[u];
      extents_[u].device = unit.device;
      extents_[u].works = unit.works;
      if (!unit.only_views) {
        extents_[u].first = extents_[u].last = passed;
      }
      passed += !unit.fusible && unit.works ? 1 : 0;
    }
  }

  // Joins each unit that only asks for a tensor's size or type with the unit that makes the tensor, so that no tensor
  // leaves its group for the sake of its size alone.
  void attachMetadataReads() {
    for (int u = 0; u < size(); ++u) {
      const Unit& unit = units_[u];
      if (!unit.fusible || !unit.reads_metadata || unit.dependencies.empty()) {
        continue;
      }
      // No path leads from the cluster to an earlier dependency, so this makes no cycle.
      const int maker = *std::max_element(unit.dependencies.begin(), unit.dependencies.end());
      if (units_[maker].fusible && sets_.find(maker) == maker) {
        sets_.unite(maker, u);
      }
    }
  }

  void joinConsumers(bool siblings) {
    Contraction graph = contract();
    std::reverse(graph.order.begin(), graph.order.end());
    joinByLevel(graph.order, graph.consumers, siblings);
  }

  void joinProducers(bool siblings) {
    const Contraction graph = contract();
    joinByLevel(graph.order, graph.producers, siblings);
  }

  std::vector<std::vector<int>> clusters() const {
    std::vector<std::vector<int>> members(size());
    for (int u = 0; u < size(); ++u) {
      members[sets_.find(u)].push_back(u);
    }
    std::vector<std::vector<int>> result;
    for (const int root : contract().order) {
      result.push_back(std::move(members[root]));
    }
    return result;
  }

 private:
  int size() const { return static_cast<int>(units_.size()); }

  // The order is the program's own as far as it can be, with each cluster in the place of its last member.
  Contraction contract() const {
    Contraction graph{std::vector<std::vector<int>>(size()), std::vector<std::vector<int>>(size()), {}};
    std::vector<int> place(size(), -1);
    for (int u = 0; u < size(); ++u) {
      const int root = sets_.find(u);
      place[root] = u;
      for (const int dependency : units_[u].dependencies) {
        if (const int producer = sets_.find(dependency); producer != root) {
          graph.producers[root].push_back(producer);
          graph.consumers[producer].push_back(root);
        }
      }
    }
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    std::vector<size_t> waiting(size());
    size_t count = 0;
    for (int root = 0; root < size(); ++root) {
      waiting[root] = graph.producers[root].size();
      count += place[root] >= 0 ? 1 : 0;
      if (place[root] >= 0 && waiting[root] == 0) {
        ready.push(place[root]);
      }
    }
    while (!ready.empty()) {
      const int root = graph.order.emplace_back(sets_.find(ready.top()));
      ready.pop();
      for (const int consumer : graph.consumers[root]) {
        if (--waiting[consumer] == 0) {
          ready.push(place[consumer]);
        }
      }
    }
    TSFUSER_ASSERT(graph.order.size() == count, "the clusters of a block form a cycle");
    return graph;
  }

  // Joins each fusible cluster with its `neighbours`, which come earlier in `order`, wherever that makes no cycle.
  //
  // Two clusters cannot be joined if a path leads from one to the other through a third. To tell without searching,
  // each cluster gets a level. Levels never fall along an edge, and they rise along every edge that enters a fusible
  // cluster from one with which it is not joined. So no path between two fusible clusters of one level leaves them.
  //
  // With `siblings`, a cluster is also joined with the latest one of its level that has a neighbour in common with it.
  void joinByLevel(const std::vector<int>& order, const std::vector<std::vector<int>>& neighbours, bool siblings) {
    std::vector<int> levels(size(), 0);
    std::vector<int> latest_sibling(size(), -1);
    for (const int cluster : order) {
      const bool fusible = units_[cluster].fusible;
      int& level = levels[cluster];
      for (const int neighbour : neighbours[cluster]) {
        level = std::max(level, levels[neighbour] + (fusible && !units_[neighbour].fusible ? 1 : 0));
      }
      if (!fusible) {
        continue;
      }
      std::vector<int> peers;
      std::copy_if(neighbours[cluster].begin(), neighbours[cluster].end(), std::back_inserter(peers),
                   [&](int neighbour) { return levels[neighbour] == level; });
      if (!tryJoin(cluster, peers)) {
        ++level;
      }
      if (siblings && extents_[sets_.find(cluster)].works) {
        for (const int neighbour : neighbours[cluster]) {
          const int sibling = std::exchange(latest_sibling[neighbour], cluster);
          if (sibling >= 0 && levels[sibling] == level) {
            tryJoin(cluster, {sibling});
          }
        }
      }
    }
  }

  // Joins all of them or none.
  bool tryJoin(int cluster, const std::vector<int>& others) {
    const int root = sets_.find(cluster);
    std::optional<Extent> extent = extents_[root];
    for (const int other : others) {
      extent = joined(*extent, extents_[sets_.find(other)]);
      if (!extent) {
        return false;
      }
    }
    for (const int other : others) {
      sets_.unite(root, other);
    }
    extents_[root] = *extent;
    return true;
  }

  const std::vector<Unit>& units_;
  DisjointSets sets_;
  std::vector<Extent> extents_;  // valid for roots
};

}  // namespace

std::vector<std::vector<int>> partitionUnits(const std::vector<Unit>& units, bool horizontal) {
  Partition partition(units);
  partition.attachMetadataReads();
  // Consumers come first: work that moves to its consumer stores nothing, while work that moves to its producer does.
  partition.joinConsumers(/*siblings=*/false);
  partition.joinProducers(/*siblings=*/false);
  if (horizontal) {
    partition.joinProducers(/*siblings=*/true);
    partition.joinConsumers(/*siblings=*/true);
  }
  return partition.clusters();
}

}  // namespace tsfuser
