#include "jit_pass/carve/carve.h"

#include <torch/csrc/jit/jit_log.h>
#include <torch/csrc/jit/jit_opt_limit.h>
#include <torch/csrc/jit/passes/lower_tuples.h>

#include "jit_pass/carve/block_plan.h"
#include "jit_pass/carve/branch_results.h"
#include "jit_pass/carve/containers.h"
#include "jit_pass/carve/cpu_tensors.h"
#include "jit_pass/carve/lifetimes.h"
#include "jit_pass/carve/masks.h"
#include "jit_pass/carve/no_grad.h"
#include "jit_pass/carve/outline.h"
#include "jit_pass/carve/rewrites.h"
#include "jit_pass/pass_log.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
// The logging macros name these without their namespace.
using jit::is_enabled;
using jit::opt_limit;

struct BlockPlan {
  jit::Block* block;
  std::vector<Step> steps;
};

// The analyses are keyed by nodes and values, so every block is planned before any is changed.
std::vector<BlockPlan> planGraph(jit::Graph& graph, const Placement& placement, const CarveOptions& options) {
  const EffectAnalysis effects(graph);
  Candidates candidates(graph, placement, options);
  std::vector<BlockPlan> plans{{graph.block(), {}}};
  for (size_t k = 0; k < plans.size(); ++k) {
    std::vector<Step> steps = planBlock(plans[k].block, candidates, placement, effects);
    for (Step& step : steps) {
      if (step.objection == nullptr && !JIT_OPT_ALLOWED) {
        step.objection = "PYTORCH_JIT_OPT_LIMIT allows no more groups";
      }
      for (size_t n = 0; step.objection != nullptr && n < step.nodes.size(); ++n) {
        if (PassLog* log = PassLog::current()) {
          log->leaveOut(step.nodes[n], step.objection);
        }
        for (jit::Block* inner : step.nodes[n]->blocks()) {
          plans.push_back({inner, {}});
        }
      }
    }
    plans[k].steps = std::move(steps);
  }
  return plans;
}

void applyPlan(const BlockPlan& plan, bool differentiable) {
  if (std::all_of(plan.steps.begin(), plan.steps.end(), [](const Step& step) { return step.objection != nullptr; })) {
    return;
  }
  for (const Step& step : plan.steps) {
    for (jit::Node* node : step.nodes) {
      node->moveBefore(plan.block->return_node());
    }
    try {
      if (step.objection == nullptr) {
        outlineGroup(step.nodes, differentiable);
      }
    } catch (const std::exception& error) {
      if (options().strict) {
        throw;
      }
      TORCH_WARN_ONCE("tsfuser could not make a group, so its ops run unfused: ", error.what());
    }
  }
}

}  // namespace

void carveGroups(const std::shared_ptr<jit::Graph>& graph, const CarveOptions& options) {
  GRAPH_DUMP("Before carving: ", graph);
  if (options.left_out.empty()) {
    takeTuplesApartInBranches(*graph);
  }
  jit::LowerSimpleTuples(graph);
  Placement placement(*graph);
  if (!placement.mayUseKernels()) {
    if (PassLog* log = PassLog::current()) {
      log->leaveOutAll(*graph, kOffDevice);
    }
    return;
  }
  placement.removeProfiles(*graph);
  unwrapTracedNumbers(*graph);
  // A fallback's graph has been through these, and the nodes that it leaves out must stay.
  if (options.left_out.empty()) {
    // A group that records no autograd nodes can take tensors that need gradients only while grad mode is off.
    if (options.differentiable || !placement.sawGradients()) {
      dissolveNoGradBlocks(*graph);
    }
    hoistAttributes(*graph);
    forwardStoredValues(*graph, placement, /*forwards_tensors=*/!options.differentiable);
    hoistTupleParts(*graph, placement);
    removeUnreadDicts(*graph, placement);
    replaceIntegerStores(*graph);
    takeListsApartInBranches(*graph, placement);
    replaceCpuTensors(*graph, placement);
    rebuildConstantLists(*graph);
    rebuildParameterLists(*graph, placement);
  }
  if (options.separates) {
    remakeMasksAtUses(*graph, options.left_out);
  }
  peelConvolutionBias(*graph, placement);
  shortenListLifetimes(*graph, options.left_out);
  placement.propagate(*graph);
  std::vector<BlockPlan> plans = planGraph(*graph, placement, options);
  for (BlockPlan& plan : plans) {
    for (Step& step : plan.steps) {
      if (options.differentiable && step.objection == nullptr) {
        writeToCopies(step.nodes);
      }
    }
  }
  for (const BlockPlan& plan : plans) {
    applyPlan(plan, options.differentiable);
  }
  if (options.differentiable) {
    recordLifetimes(*graph, options.boundary);
  }
  GRAPH_DUMP("After carving: ", graph);
}

}  // namespace tsfuser
