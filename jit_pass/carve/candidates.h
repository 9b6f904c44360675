#pragma once

#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/options.h"
#include "jit_pass/carve/placement.h"
#include "jit_pass/script/fusible.h"

namespace tsfuser {

// Whether values of this type may enter and leave a group.
bool isPassable(const c10::Type& type);
// Whether PyTorch calls the op elementwise.
bool isPointwise(const torch::jit::Node* node);

// What a node or a run of nodes would cost PyTorch.
struct Work {
  int nodes = 0;
  int kernels = 0;       // ops that always launch
  int slow_kernels = 0;  // those of them that a generated kernel beats even when they are alone
  int copies = 0;        // ops such as `to` and `reshape`, which launch or make a view
  int views = 0;

  Work& operator+=(const Work& other);
  // Why these nodes are better left to PyTorch; null if they should be a group.
  const char* objection() const;
};

// Judges each node by itself: may it be in a group?
class Candidates {
 public:
  Candidates(torch::jit::Graph& graph, const Placement& placement, const CarveOptions& options);

  // Why `node`, with all that is nested in it, may not be in a group; null if it may.
  const char* objection(torch::jit::Node* node);
  // Whether no group may have nodes from both sides of `node`.
  bool separates(torch::jit::Node* node) const;
  // What PyTorch would have to do for `node`, to which there is no objection, and for the nodes nested in it.
  Work workOf(torch::jit::Node* node) const;

 private:
  const char* judge(torch::jit::Node* node);
  const char* judgeControlFlow(torch::jit::Node* node);
  bool isSlowAlone(const torch::jit::Node* node) const;
  // Whether it is elementwise, and was seen with operands that differ in sizes or strides.
  bool mapsMixedLayouts(const torch::jit::Node* node) const;

  const Placement& placement_;
  const CarveOptions& options_;
  std::unordered_set<const torch::jit::Value*> gradient_targets_;
  std::unordered_map<const torch::jit::Node*, const char*> objections_;
};

}  // namespace tsfuser
