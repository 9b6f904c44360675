#include "jit_pass/carve/block_plan.h"

#include "jit_pass/carve/outline.h"
#include "jit_pass/carve/partition.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/switches.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

constexpr const char* kListCrosses = "its list, tuple or dict is made or used where it cannot be fused";

// Whether `outer` or a node in it changes some list that has the type of `list`.
bool changesListLike(jit::Node* outer, const jit::Value* list) {
  bool found = false;
  forEachNode(outer, [&](const jit::Node* node) {
    found = found || (isOneOf(node, {c10::aten::append, c10::aten::_set_item}) &&
                      node->input(0)->type()->isSubtypeOf(*list->type()));
  });
  return found;
}

// Works out which earlier units each unit must follow, for the sake of memory and side effects.
class Sequencer {
 public:
  void add(int unit, const Effects& effects, std::vector<int>& dependencies) {
    const auto follow = [&](int other) {
      if (other >= 0 && other != unit) {
        dependencies.push_back(other);
      }
    };
    const auto follow_all = [&](std::vector<int>& others) {
      std::for_each(others.begin(), others.end(), follow);
      others.clear();
    };
    follow(effects.ordering == Ordering::Plumbing ? barrier_ : fence_);
    for (const int location : effects.reads) {
      follow(locations_[location].writer);
      locations_[location].readers.push_back(unit);
    }
    for (const int location : effects.writes) {
      follow(std::exchange(locations_[location].writer, unit));
      follow_all(locations_[location].readers);
      writers_since_fence_.push_back(unit);
    }
    if (effects.ordering >= Ordering::Fence) {
      follow_all(writers_since_fence_);
      fence_ = unit;
    }
    if (effects.ordering == Ordering::Barrier) {
      follow_all(since_barrier_);
      barrier_ = unit;
    }
    since_barrier_.push_back(unit);
  }

 private:
  struct Location {
    int writer = -1;
    std::vector<int> readers;  // since that write
  };
  std::unordered_map<int, Location> locations_;
  int fence_ = -1;  // a barrier is a fence too
  int barrier_ = -1;
  std::vector<int> writers_since_fence_;
  std::vector<int> since_barrier_;
};

// Turns the nodes of a block into entries, the entries into units, the units into clusters, and the clusters into
// steps.
class BlockPlanner {
 public:
  BlockPlanner(jit::Block* block, Candidates& candidates, const Placement& placement, const EffectAnalysis& effects)
      : block_(block), candidates_(candidates), placement_(placement), effects_(effects) {}

  std::vector<Step> plan() {
    collectNodes();
    if (std::all_of(entries_.begin(), entries_.end(), [](const Entry& entry) { return entry.objection != nullptr; })) {
      std::for_each(entries_.begin(), entries_.end(), [&](const Entry& entry) { leave(entry); });
      return std::move(steps_);
    }
    makeUnits(bindContainers());
    for (const std::vector<int>& cluster : partitionUnits(units_, fusesHorizontally())) {
      if (units_[cluster.front()].fusible) {
        join(cluster);
      } else {
        for (const int e : members_[cluster.front()]) {
          leave(entries_[e]);
        }
      }
    }
    return std::move(steps_);
  }

 private:
  // A node of the block, with all that is nested in it.
  struct Entry {
    jit::Node* node;
    const char* objection;              // why it may not be in a group; null if it may
    std::vector<jit::Value*> operands;  // the values that it would need as a group's inputs
  };

  void collectNodes() {
    for (jit::Node* node : block_->nodes()) {
      if (isLiteral(node)) {
        continue;
      }
      Entry entry{node, candidates_.objection(node), {}};
      const int number = static_cast<int>(entries_.size());
      forEachNode(node, [&](const jit::Node* inner) {
        if (!isLiteral(inner)) {
          entry_numbers_.emplace(inner, number);
        }
        for (const jit::Block* block : inner->blocks()) {
          entry_numbers_.emplace(block->param_node(), number);
        }
      });
      forEachOperand(node, [&](jit::Value* value) {
        if (entryOf(value) != number && !isEmbedded(value)) {
          entry.operands.push_back(value);
        }
      });
      entries_.push_back(std::move(entry));
    }
  }

  // The entry that gives a value; -1 for a literal, or for what comes from outside the block.
  int entryOf(const jit::Value* value) const {
    const auto found = entry_numbers_.find(value->node());
    return found != entry_numbers_.end() ? found->second : -1;
  }

  // A group gives a copy of a list of numbers, so one that the program changes cannot leave it either.
  bool mayLeaveGroup(const jit::Value* value) const {
    return isPassable(*value->type()) && (value->type()->containedTypes().empty() || !effects_.isChanged(value));
  }

  bool mayEnterGroup(const jit::Value* value, const Entry& user) const {
    return mayLeaveGroup(value) || (isPassable(*value->type()) && !changesListLike(user.node, value));
  }

  // Tuples, dicts and lists of tensors cannot enter or leave a group, so every entry from the maker of one to its last
  // user must be in one unit. If any of those is unfusible, the maker and the users become unfusible too. Returns, for
  // each entry, the last entry that must be in its unit.
  std::vector<int> bindContainers() {
    const int count = static_cast<int>(entries_.size());
    std::vector<std::vector<int>> users(count);
    std::vector<std::vector<int>> dependents(count);  // those users that can join only the maker's group
    for (int e = 0; e < count; ++e) {
      for (const jit::Value* value : entries_[e].operands) {
        if (entryOf(value) >= 0 && !mayLeaveGroup(value)) {
          users[entryOf(value)].push_back(e);
        }
        if (!mayEnterGroup(value, entries_[e])) {
          entryOf(value) < 0 ? exclude(e) : dependents[entryOf(value)].push_back(e);
        }
      }
    }
    for (const jit::Value* value : block_->outputs()) {
      if (!mayLeaveGroup(value) && entryOf(value) >= 0) {
        exclude(entryOf(value));
      }
    }
    std::vector<int> last_bound(count);
    for (int known = -1; known != excluded_;) {
      known = excluded_;
      int next_unfusible = count;
      for (int e = count - 1; e >= 0; --e) {
        next_unfusible = entries_[e].objection != nullptr ? e : next_unfusible;
        last_bound[e] = users[e].empty() ? e : users[e].back();
        if (!users[e].empty() && last_bound[e] >= next_unfusible) {
          exclude(e);
          std::for_each(dependents[e].begin(), dependents[e].end(), [&](int user) { exclude(user); });
          last_bound[e] = next_unfusible = e;
        }
      }
    }
    return last_bound;
  }

  void exclude(int e) {
    if (entries_[e].objection == nullptr) {
      entries_[e].objection = kListCrosses;
      ++excluded_;
    }
  }

  // Makes the dependency graph that partitionUnits takes. Each tensor from outside the block is a unit with no members,
  // and so is the block's end. That shows which units share an operand or a consumer, and may be fused side by side.
  void makeUnits(const std::vector<int>& last_bound) {
    std::unordered_map<const jit::Value*, int> outside;
    for (const Entry& entry : entries_) {
      for (const jit::Value* value : entry.operands) {
        if (entryOf(value) < 0 && isTensor(value) && outside.count(value) == 0) {
          outside.emplace(value, addUnit());
        }
      }
    }
    std::vector<int> unit_of(entries_.size());
    const auto follow = [&](int unit, const jit::Value* value) {
      const auto found = outside.find(value);
      const int maker = entryOf(value) >= 0 ? unit_of[entryOf(value)] : found != outside.end() ? found->second : unit;
      if (maker != unit) {
        units_[unit].dependencies.push_back(maker);
      }
    };
    Sequencer sequencer;
    for (int e = 0, bound = -1, unit = -1; e < static_cast<int>(entries_.size()); ++e) {
      unit = unit_of[e] = e > bound ? addUnit() : unit;
      bound = std::max(bound, last_bound[e]);
      members_[unit].push_back(e);
      for (const jit::Value* value : entries_[e].operands) {
        follow(unit, value);
      }
      Effects effects = effects_.effectsOf(entries_[e].node);
      effects.ordering = candidates_.separates(entries_[e].node) ? Ordering::Barrier : effects.ordering;
      sequencer.add(unit, effects, units_[unit].dependencies);
      describe(unit, entries_[e]);
    }
    const int end = addUnit();
    for (const jit::Value* value : block_->outputs()) {
      follow(end, value);
    }
  }

  int addUnit() {
    units_.emplace_back();
    members_.emplace_back();
    work_.emplace_back();
    return static_cast<int>(units_.size()) - 1;
  }

  void describe(int u, const Entry& entry) {
    Unit& unit = units_[u];
    jit::Node* node = entry.node;
    const bool gives_tensor = std::any_of(node->outputs().begin(), node->outputs().end(), isTensor);
    unit.fusible = entry.objection == nullptr;
    if (!unit.fusible) {
      unit.works = gives_tensor && node->kind() != c10::aten::__getitem__ &&
                   (!node->kind().is_prim() || !node->blocks().empty());
      return;
    }
    const Work& work = work_[u] += candidates_.workOf(node);
    unit.works = work.kernels + work.copies > 0;
    unit.only_views = !unit.works && work.views > 0;
    unit.reads_metadata = work.nodes == 1 && !gives_tensor && entry.operands.size() == 1 && isTensor(entry.operands[0]);
    if (const std::optional<c10::Device> device = placement_.deviceOf(node); device && !unit.reads_metadata) {
      unit.device = device->index() + 1;
    }
  }

  void join(const std::vector<int>& cluster) {
    Step step;
    Work work;
    for (const int unit : cluster) {
      work += work_[unit];
      for (const int e : members_[unit]) {
        step.nodes.push_back(entries_[e].node);
      }
    }
    step.objection = work.objection();
    steps_.push_back(std::move(step));
  }

  void leave(const Entry& entry) { steps_.push_back({{entry.node}, entry.objection}); }

  jit::Block* block_;
  Candidates& candidates_;
  const Placement& placement_;
  const EffectAnalysis& effects_;

  std::vector<Entry> entries_;
  std::unordered_map<const jit::Node*, int> entry_numbers_;
  int excluded_ = 0;

  std::vector<Unit> units_;
  std::vector<std::vector<int>> members_;  // the entries of each unit
  std::vector<Work> work_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> planBlock(jit::Block* block, Candidates& candidates, const Placement& placement,
                            const EffectAnalysis& effects) {
  return BlockPlanner(block, candidates, placement, effects).plan();
}

}  // namespace tsfuser
