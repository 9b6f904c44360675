#include "fuser/autodiff/backward_plan.h"

#include <algorithm>
#include <map>

#include "fuser/autodiff/branches.h"
#include "fuser/autodiff/rebuilder.h"
#include "fuser/autodiff/recomputation.h"
#include "fuser/ops/library.h"
#include "fuser/ops/rounding.h"

namespace tsfuser {
namespace {

// Orders tensors as they were made, so that the plan does not depend on addresses.
struct ById {
  bool operator()(const TensorView* a, const TensorView* b) const { return a->id() < b->id(); }
};

struct Branch {
  Tensors seeded;
  Tensors sources;
  Gradients gradients;  // in the draft
  Tensors results;      // the gradients of the sources, in the draft
};

// One of forward's tensors that backward is given.
struct SavedTensor {
  TensorView* holder = nullptr;
  std::vector<size_t> readers;    // branches
  std::vector<size_t> passed_by;  // the readers whose gradients pass it
};

// Differentiates a draft of forward with every seed present and every gradient wanted. Backward then reads all that it
// ever may.
class Planner {
 public:
  Planner(Fusion& forward, const Tensors& outputs, const TensorLifetimes& lifetimes)
      : forward_(forward), savings_(findSavings(forward, outputs, lifetimes)), draft_(forward.sharedIndices()) {
    for (TensorView* tensor : savableTensors(outputs)) {
      const TensorView* copy = tensor->definition() == nullptr ? to_draft_.placeholder(tensor) : to_draft_(tensor);
      // A plain Copy has no tensor of its own in the draft, and its operand stands for it.
      if (originals_.emplace(copy, tensor).second && savings_.count(tensor) != 0) {
        saving_costs_.emplace(copy, savings_.at(tensor).cost);
      }
    }
  }

  void addBranch(const Tensors& outputs, const Tensors& sources) {
    Branch& branch = branches_.emplace_back();
    branch.seeded = outputs;
    const TensorSet all_sources(sources.begin(), sources.end());
    Tensors candidates;
    for (TensorView* tensor : dependencyOrder(outputs)) {
      if (all_sources.count(tensor) != 0) {
        candidates.push_back(tensor);
      }
    }
    std::sort(candidates.begin(), candidates.end(), ById());

    const Tensors drafted = to_draft_(outputs);
    Tensors seeds;
    std::transform(drafted.begin(), drafted.end(), std::back_inserter(seeds), seedFor);
    seeds_.insert(seeds_.end(), seeds.begin(), seeds.end());
    branch.gradients = differentiate(drafted, seeds, to_draft_(candidates));
    for (TensorView* source : candidates) {
      if (const auto found = branch.gradients.find(to_draft_(source)); found != branch.gradients.end()) {
        branch.sources.push_back(source);
        if (found->second != nullptr) {
          branch.results.push_back(found->second);
        }
      }
    }
  }

  void chooseSaved() {
    Tensors results;
    for (const Branch& branch : branches_) {
      results.insert(results.end(), branch.results.begin(), branch.results.end());
    }
    const TensorSet not_recomputed = chooseNotRecomputed(results, seeds_, saving_costs_);
    for (size_t number = 0; number < branches_.size(); ++number) {
      findReads(number, not_recomputed);
    }
  }

  void storeSaved(const StoreFunction& store) {
    for (auto& [tensor, saved] : saved_) {
      const Saving& saving = savings_.at(tensor);
      saved.holder = saving.holder != nullptr ? saving.holder : store(converted(tensor, saving.dtype));
      if (saving.holder != nullptr || saved.passed_by.empty()) {
        continue;
      }
      if (saved.passed_by.size() == 1) {
        branches_[saved.passed_by[0]].seeded.push_back(saved.holder);
      } else {
        // Branches share only views of a source. This one must tie none of them to another, so it is a branch itself.
        Branch& branch = branches_.emplace_back();
        branch.seeded = {saved.holder};
        branch.sources = {dependencyOrder({tensor}).front()};
      }
    }
  }

  std::vector<NodePlan> makeNodes() const {
    std::vector<std::vector<size_t>> members;
    std::map<Tensors, size_t> by_sources;
    for (size_t number = 0; number < branches_.size(); ++number) {
      const size_t node = by_sources.emplace(branches_[number].sources, members.size()).first->second;
      members.resize(by_sources.size());
      members[node].push_back(number);
    }
    std::vector<NodePlan> nodes;
    std::transform(members.begin(), members.end(), std::back_inserter(nodes),
                   [this](const std::vector<size_t>& numbers) { return makeNode(numbers); });
    return nodes;
  }

  void roundSaved() {
    for (const auto& entry : saved_) {
      if (const Saving& saving = savings_.at(entry.first); saving.rounds) {
        roundForAllUses(entry.first, saving.dtype);
      }
    }
  }

 private:
  void findReads(size_t number, const TensorSet& not_recomputed) {
    Branch& branch = branches_[number];
    TensorSet reached;
    for (Tensors pending = branch.results; !pending.empty();) {
      const TensorView* tensor = pending.back();
      pending.pop_back();
      if (!reached.insert(tensor).second) {
        continue;
      }
      if (not_recomputed.count(tensor) != 0) {
        SavedTensor& saved = saved_[originals_.at(tensor)];
        saved.readers.push_back(number);
        if (const auto found = branch.gradients.find(tensor);
            found != branch.gradients.end() && found->second != nullptr) {
          saved.passed_by.push_back(number);
        }
      } else if (const Expr* expr = tensor->definition()) {
        pending.insert(pending.end(), expr->operands.begin(), expr->operands.end());
      }
    }
  }

  // `members` are sorted numbers of branches. The node numbers them anew, from 0.
  NodePlan makeNode(const std::vector<size_t>& members) const {
    const auto ownNumbers = [&](const std::vector<size_t>& numbers) {
      std::vector<int> own;
      for (const size_t number : numbers) {
        if (const auto found = std::lower_bound(members.begin(), members.end(), number);
            found != members.end() && *found == number) {
          own.push_back(static_cast<int>(found - members.begin()));
        }
      }
      return own;
    };
    NodePlan node;
    node.sources = branches_[members[0]].sources;
    Tensors seeded;
    for (const size_t number : members) {
      for (TensorView* output : branches_[number].seeded) {
        node.seeded.push_back({output, node.branch_count});
        seeded.push_back(output);
      }
      ++node.branch_count;
    }
    Tensors values;
    for (const auto& [tensor, saved] : saved_) {
      if (std::vector<int> readers = ownNumbers(saved.readers); !readers.empty()) {
        node.saved.push_back({saved.holder, std::move(readers), !ownNumbers(saved.passed_by).empty()});
        values.push_back(tensor);
      }
    }
    node.derivative = std::make_unique<Derivative>(forward_, seeded, node.sources, values);
    return node;
  }

  Fusion& forward_;
  const std::unordered_map<const TensorView*, Saving> savings_;
  Fusion draft_;
  Rebuilder to_draft_{draft_};
  // These three are of the draft's tensors.
  std::unordered_map<const TensorView*, TensorView*> originals_;
  SavingCosts saving_costs_;
  Tensors seeds_;

  std::vector<Branch> branches_;
  std::map<TensorView*, SavedTensor, ById> saved_;
};

}  // namespace

std::vector<NodePlan> planBackward(Fusion& forward, const Tensors& outputs, const Tensors& sources,
                                   const TensorLifetimes& lifetimes, const StoreFunction& store) {
  Planner planner(forward, outputs, lifetimes);
  for (const Tensors& branch : findBranches(outputs, sources)) {
    planner.addBranch(branch, sources);
  }
  planner.chooseSaved();
  planner.storeSaved(store);
  std::vector<NodePlan> nodes = planner.makeNodes();
  // The nodes have copied forward as it was drafted, so it may change now.
  planner.roundSaved();
  return nodes;
}

}  // namespace tsfuser
