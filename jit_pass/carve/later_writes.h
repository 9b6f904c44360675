#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "fuser/disjoint_sets.h"
#include "jit_pass/carve/opened_groups.h"

namespace torch::jit {
struct Block;
}

namespace tsfuser {

// Finds the tensors that a carved graph may overwrite after one of its groups has run: under any name, in a later trip
// of a loop, or in its own next call. Values that may share memory form a class, and the nodes are numbered in the
// order in which they run, those inside groups too.
//
// EffectAnalysis takes all that the caller can reach for one class. Here attributes with different names are apart, as
// one running statistic would otherwise make every group copy its weights and inputs.
class LaterWrites {
 public:
  // `boundary` is as for recordLifetimes.
  LaterWrites(torch::jit::Graph& graph, const OpenedGroups& groups, const Lifetimes* boundary);

  // All four take values of the graph or of a group's program that may hold tensors.
  bool isWrittenAfter(const torch::jit::Value* value, const torch::jit::Node* group) const;
  // Whether the group itself may write to `input`, by way of another of its inputs.
  bool isWrittenThroughAnother(const torch::jit::Value* input, const torch::jit::Node* group) const;
  // Whether the caller can reach its memory, and so may write to it unseen.
  bool escapes(const torch::jit::Value* value) const;
  // Whether any code outside the graph can get hold of it: the caller, or a function that the graph calls.
  bool isExposed(const torch::jit::Value* value) const;

 private:
  static constexpr int kNoLoop = -1;

  struct Loop {
    int start = 0;
    int end = 0;
    int outer = kNoLoop;
  };
  struct Write {
    int element = 0;
    int time = 0;
    int loop = kNoLoop;
    bool is_declared = true;  // by the op's schema, as the update of a running statistic is not
  };

  int element(const torch::jit::Value* value);
  int classOf(const torch::jit::Value* value) const { return classes_.find(elements_.at(value)); }
  void unite(const torch::jit::Value* a, const torch::jit::Value* b);

  void visit(const torch::jit::Block* block, int loop);
  void visit(const torch::jit::Node* node, int loop);
  void visitGroup(const torch::jit::Node* node, const OpenedGroup& group, int loop);
  void addAliases(const torch::jit::Node* node);
  void addWrites(const torch::jit::Node* node, int loop);

  void findLastWrites();
  void addCaller(const torch::jit::Graph& graph);
  void addBoundary(const torch::jit::Graph& graph, const Lifetimes& boundary);

  const OpenedGroups& groups_;
  DisjointSets classes_;
  std::unordered_map<const torch::jit::Value*, int> elements_;
  std::vector<int> births_;  // for each element, the time at which its value is defined
  std::unordered_map<std::string, const torch::jit::Value*> attributes_;
  std::vector<const torch::jit::Value*> constants_;

  int time_ = 0;
  std::vector<Loop> loops_;
  std::vector<Write> writes_;
  std::vector<const torch::jit::Value*> handed_out_;  // to opaque calls, or past the boundary
  bool may_write_any_attribute_ = false;
  std::unordered_map<const torch::jit::Node*, int> group_starts_;
  std::unordered_map<const torch::jit::Node*, int> group_ends_;

  // These three are by class.
  std::unordered_map<int, int> last_writes_;
  std::unordered_set<int> escaping_;
  std::unordered_set<int> exposed_;
};

}  // namespace tsfuser
