#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <unordered_map>
#include <unordered_set>

#include "fuser/disjoint_sets.h"

namespace tsfuser {

// How freely a node may be moved among the others, apart from the order that its reads and writes of memory demand.
enum class Ordering : uint8_t {
  // It only passes values on, so it cannot fail and reads no elements. It may cross any node but a barrier.
  Plumbing,
  // An ordinary op. It crosses no barrier, and stays behind the fences before it, which may have been checks for it.
  Plain,
  // It may raise or print. No write and no other fence crosses it, and only plumbing may move ahead of it.
  Fence,
  // It may do anything, such as change the grad mode. Nothing crosses it.
  Barrier,
};

// What a node does besides giving its outputs, the nodes nested in it included.
struct Effects {
  Ordering ordering = Ordering::Plumbing;
  // Locations: the elements of a class of tensors, the entries of a class of containers or of one local list, all
  // attributes or keys of one name, or the random generator.
  std::vector<int> reads;
  std::vector<int> writes;
};

// Puts the values that may share memory into classes, in near-linear time. AliasDb answers only for pairs of nodes,
// which would make carving quadratic, and it trusts schemas that hide an alias, as those of dropout and einsum do.
// Here a result is fresh only if its op is known to make it so.
class EffectAnalysis {
 public:
  explicit EffectAnalysis(torch::jit::Graph& graph);

  Effects effectsOf(torch::jit::Node* node) const;
  // The location that a write to this tensor, or to an alias of it, names.
  int elementsOf(const torch::jit::Value* tensor) const;
  // Whether the entries of this container may be changed anywhere in the graph.
  bool isChanged(const torch::jit::Value* container) const;
  // Whether it may share memory with something that the graph's caller holds.
  bool mayBeCallers(const torch::jit::Value* value) const;

 private:
  void addReads(const torch::jit::Node* node, Effects& effects) const;
  void addWrites(const torch::jit::Node* node, Effects& effects) const;
  int entriesOf(const torch::jit::Value* container) const;
  void analyze(torch::jit::Node* node);
  void unite(const torch::jit::Value* a, const torch::jit::Value* b);
  int element(const torch::jit::Value* value);
  int classOf(const torch::jit::Value* value) const;

  DisjointSets classes_;
  std::unordered_map<const torch::jit::Value*, int> elements_;
  std::unordered_map<const torch::jit::Value*, int> local_lists_;  // the location of each one's entries
  std::unordered_set<int> changed_entries_;
};

// Whether the node itself, apart from its blocks, may do anything.
bool isBarrier(const torch::jit::Node* node);
// Whether it adds, replaces or removes entries of a dict.
bool changesDict(const torch::jit::Node* node);
// Whether a value of this type may be a tensor, or have one inside it.
bool mayHoldTensor(const c10::Type& type);
// The same, of a value's type.
bool holdsTensor(const torch::jit::Value* value);
// Whether the node's results are known to share memory with nothing.
bool givesFreshTensors(const torch::jit::Node* node);
// The inputs whose tensors the node itself, apart from its blocks, may write to.
std::vector<const torch::jit::Value*> writtenTensors(const torch::jit::Node* node);
// Whether there are any.
bool writesTensor(const torch::jit::Node* node);

}  // namespace tsfuser
