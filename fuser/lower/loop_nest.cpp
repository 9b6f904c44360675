#include "fuser/lower/loop_nest.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "fuser/disjoint_sets.h"
#include "fuser/error.h"

namespace tsfuser::lower {
namespace {

using Priority = std::tuple<int, int, size_t>;
using Priorities = std::unordered_map<const TensorView*, Priority>;

// A stage ends with a reduction. Reductions and stores run in the earliest stage that they can, and all else in the
// latest, so that few values are held across a reduction.
Priorities prioritize(const Tensors& computed) {
  std::unordered_map<const TensorView*, int> earliest;
  std::unordered_set<const TensorView*> read;
  int last = 0;
  for (const TensorView* tensor : computed) {
    int& stage = earliest[tensor];
    for (const TensorView* operand : tensor->definition()->operands) {
      const Expr* source = operand->definition();
      const bool is_reduced = source != nullptr && source->kind == ExprKind::Reduce;
      stage = std::max(stage, earliest[operand] + (is_reduced ? 1 : 0));
      if (tensor->definition()->kind != ExprKind::Write) {
        read.insert(operand);
      }
    }
    last = std::max(last, stage);
  }
  Priorities priorities;
  std::unordered_map<const TensorView*, int> needed;
  for (size_t k = computed.size(); k-- > 0;) {
    const TensorView* tensor = computed[k];
    const Expr& expr = *tensor->definition();
    const bool is_store = tensor->memoryType() == MemoryType::Global;
    const bool overwrites = expr.kind == ExprKind::Write && read.count(expr.operands[0]) != 0;
    const bool is_eager = is_store || expr.kind == ExprKind::Reduce || needed.count(tensor) == 0;
    const int stage = overwrites ? last : is_eager ? earliest.at(tensor) : needed.at(tensor);
    for (const TensorView* operand : expr.operands) {
      int& by = needed.emplace(operand, stage).first->second;
      by = std::min(by, stage);
    }
    const bool finds_address = expr.kind == ExprKind::CheckIndex;
    priorities[tensor] = {stage, is_store ? 2 : expr.kind == ExprKind::Read || finds_address ? 0 : 1, k};
  }
  return priorities;
}

// The nodes of a graph in an order that follows its edges, with the lowest priority first where there is a choice.
// Nodes on a cycle, and those after it, are left out.
std::vector<size_t> sortNodes(const std::map<size_t, Priority>& nodes, const std::vector<std::vector<size_t>>& next) {
  std::vector<int> waiting(next.size(), 0);
  for (const std::vector<size_t>& targets : next) {
    for (const size_t target : targets) {
      ++waiting[target];
    }
  }
  std::set<std::pair<Priority, size_t>> ready;
  for (const auto& [node, priority] : nodes) {
    if (waiting[node] == 0) {
      ready.emplace(priority, node);
    }
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value().second);
    for (const size_t target : next[order.back()]) {
      if (--waiting[target] == 0) {
        ready.emplace(nodes.at(target), target);
      }
    }
  }
  return order;
}

// Joins the nodes of a cycle among those that `sorted` left out.
void joinCycle(const std::vector<std::vector<size_t>>& next, const std::vector<size_t>& sorted, DisjointSets& groups) {
  const std::unordered_set<size_t> done(sorted.begin(), sorted.end());
  std::map<size_t, size_t> previous;
  for (size_t node = 0; node < next.size(); ++node) {
    for (const size_t target : next[node]) {
      if (done.count(node) == 0) {
        previous[target] = node;
      }
    }
  }
  size_t start = previous.begin()->first;
  for (size_t steps = 0; steps < previous.size(); ++steps) {
    start = previous.at(start);
  }
  for (size_t node = previous.at(start); node != start; node = previous.at(node)) {
    groups.unite(start, node);
  }
}

class Nester {
 public:
  explicit Nester(const Tensors& computed) : priorities_(prioritize(computed)) {
    result_.outermost = arrange(computed, 0);
  }

  LoopNests take() { return std::move(result_); }

 private:
  using Edges = std::vector<std::pair<size_t, size_t>>;

  static Edges edgesAmong(const Tensors& members) {
    std::unordered_map<const TensorView*, size_t> places;
    Edges edges;
    for (const TensorView* member : members) {
      const size_t place = places.size();
      for (const TensorView* operand : member->definition()->operands) {
        if (const auto found = places.find(operand); found != places.end()) {
          edges.emplace_back(found->second, place);
        }
      }
      places.emplace(member, place);
    }
    return edges;
  }

  // Every read of an input sees it as it was before the call, and so comes before any write to it.
  static Edges withWritesAfterReads(const Tensors& members, Edges edges) {
    for (size_t write = 0; write < members.size(); ++write) {
      const Expr& store = *members[write]->definition();
      for (size_t read = 0; store.kind == ExprKind::Write && read < members.size(); ++read) {
        const Expr& expr = *members[read]->definition();
        const auto first = expr.operands.begin() + (expr.kind == ExprKind::Write ? 1 : 0);
        if (std::count(first, expr.operands.end(), store.operands[0]) != 0) {
          edges.emplace_back(read, write);
        }
      }
    }
    return edges;
  }

  std::vector<size_t> orderGroups(const Tensors& members, const Edges& edges, DisjointSets& groups) const {
    while (true) {
      std::map<size_t, Priority> nodes;
      for (size_t k = 0; k < members.size(); ++k) {
        Priority& priority = nodes[groups.find(k)];
        priority = std::max(priority, priorities_.at(members[k]));
      }
      std::vector<std::vector<size_t>> next(members.size());
      for (const auto& [from, to] : edges) {
        if (groups.find(from) != groups.find(to)) {
          next[groups.find(from)].push_back(groups.find(to));
        }
      }
      std::vector<size_t> order = sortNodes(nodes, next);
      if (order.size() == nodes.size()) {
        return order;
      }
      joinCycle(next, order, groups);
    }
  }

  void share(const TensorView& producer, const TensorView& consumer, int depth) {
    TSFUSER_CHECK(depth >= producer.nDims() || !producer.axis(depth)->isReduction(),
                  "axis {} of {} is reduced in a loop that computeAt also gives to {}, which needs the result", depth,
                  producer.name(), consumer.name());
    result_.shared[{&producer, &consumer}] = depth + 1;
  }

  std::vector<Nest> arrange(const Tensors& members, int depth) {
    const Edges edges = edgesAmong(members);
    DisjointSets groups(members.size());
    for (const auto& [from, to] : edges) {
      if (members[from]->computeAtPosition() > depth) {
        groups.unite(from, to);
      }
    }
    const std::vector<size_t> order = orderGroups(members, withWritesAfterReads(members, edges), groups);
    for (const auto& [from, to] : edges) {
      if (groups.find(from) == groups.find(to)) {
        share(*members[from], *members[to], depth);
      }
    }

    std::vector<Tensors> grouped(members.size());
    for (size_t k = 0; k < members.size(); ++k) {
      grouped[groups.find(k)].push_back(members[k]);
    }
    std::vector<Nest> nests;
    for (const size_t group : order) {
      Nest& nest = nests.emplace_back(Nest{std::move(grouped[group]), {}});
      for (const TensorView* member : nest.members) {
        TSFUSER_CHECK(nest.members.size() == 1 || member->nDims() > depth,
                      "{} has no axis {}, but computeAt puts it between two tensors that share that loop",
                      member->name(), depth);
      }
      if (nest.members[0]->nDims() > depth) {
        nest.children = arrange(nest.members, depth + 1);
      }
    }
    return nests;
  }

  Priorities priorities_;
  LoopNests result_;
};

}  // namespace

int LoopNests::sharedLoops(const TensorView* producer, const TensorView* consumer) const {
  const auto found = shared.find({producer, consumer});
  return found == shared.end() ? 0 : found->second;
}

LoopNests nestLoops(const Tensors& computed) {
  return Nester(computed).take();
}

int firstReducedLoop(const TensorView& tensor) {
  const Domain& loops = tensor.loop();
  return static_cast<int>(
      std::find_if(loops.begin(), loops.end(), [](const IterDomain* axis) { return axis->isReduction(); }) -
      loops.begin());
}

}  // namespace tsfuser::lower
