#pragma once

#include "jit_pass/carve/candidates.h"

namespace tsfuser {

// Nodes that run one after another, and that either become one group or all stay as they are.
struct Step {
  std::vector<torch::jit::Node*> nodes;
  const char* objection = nullptr;  // why they stay as they are; null if they become a group
};

// Every node of `block` but its literals, in steps that may run in the order given. Changes nothing.
std::vector<Step> planBlock(torch::jit::Block* block, Candidates& candidates, const Placement& placement,
                            const EffectAnalysis& effects);

}  // namespace tsfuser
