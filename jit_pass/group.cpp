#include "jit_pass/group.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "jit_pass/autograd/differentiable_program.h"
#include "jit_pass/autograd/library_steps.h"
#include "jit_pass/autograd/partial_gradients.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/fallback.h"
#include "jit_pass/needs_gradients.h"
#include "jit_pass/script/build_graph.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

constexpr int kNoNode = -1;

std::vector<int> firstNodes(size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

// What the build function shares with its group. An autograd node may keep it after the group has gone.
struct Source {
  std::shared_ptr<jit::Graph> graph;
  std::vector<jit::Node*> nodes;  // in the order by which a Fallback numbers them
  // The position of the first node that any build could not take.
  std::atomic<int> unsupported{kNoNode};

  void build(Definition& definition) {
    try {
      const std::vector<SymbolicValue> results = buildGraph(*graph, definition);
      if (recordsGradients(definition.arguments())) {
        checkLibraryStepsMayBeHidden(definition, results);
        warnOfPartialGradients(definition, results);
      }
    } catch (const UnsupportedNode& refusal) {
      int none = kNoNode;
      unsupported.compare_exchange_strong(none, std::find(nodes.begin(), nodes.end(), &refusal.node()) - nodes.begin());
      throw;
    }
  }
};

}  // namespace

struct Group::State {
  explicit State(const GroupProgram& given)
      : input_count(given.graph->inputs().size()), differentiable(given.differentiable), fallbacks(given) {
    source->graph = given.graph;
    source->nodes = allNodes(*given.graph);
    for (int position = 0; position < static_cast<int>(source->nodes.size()); ++position) {
      const jit::Node* node = source->nodes[position];
      if (fusibleKind(node) == OpKind::Library) {
        library_ops.push_back(position);
      }
      if (writesTensor(node)) {
        writes.push_back(position);
        last_declared_write = node->schema().is_mutable() ? position : last_declared_write;
      }
    }
  }

  // Leaves out as few nodes as are known to be in the way of a call that ended with `outcome`.
  Fallback fallbackFor(Outcome outcome, c10::ArrayRef<c10::IValue> arguments) const {
    const bool needs_gradients = recordsGradients(arguments);
    // An executor's own groups must not make executors in turn, as TorchScript has already passed over their ops.
    if (needs_gradients && !differentiable && !Fallbacks::isInExecutor()) {
      return {firstNodes(source->nodes.size()), /*in_executor=*/true};
    }
    // Autograd may have to see any of the writes, and each group among them would be refused in turn.
    if (needs_gradients && differentiable && last_declared_write != kNoNode) {
      return {firstNodes(last_declared_write + 1)};
    }
    if (outcome == Outcome::Overlap) {
      return {writes};
    }
    const int unsupported = source->unsupported;
    return {unsupported != kNoNode ? std::vector<int>{unsupported} : firstNodes(source->nodes.size())};
  }

  const std::shared_ptr<Source> source = std::make_shared<Source>();
  std::shared_ptr<Program> program;
  const size_t input_count;
  const bool differentiable;

  std::vector<int> library_ops;  // their positions
  std::vector<int> writes;  // the positions of the nodes that write to a tensor
  // The last of those whose schema shows the write. Autograd does not see the others, which update running statistics.
  int last_declared_write = kNoNode;
  Fallbacks fallbacks;
};

Group::Group(const GroupProgram& program) : state_(std::make_unique<State>(program)) {
  BuildFunction build = [source = state_->source](Definition& definition) { source->build(definition); };
  if (program.differentiable) {
    state_->program = std::make_shared<DifferentiableProgram>(std::move(build), program.lifetimes);
  } else {
    state_->program = std::make_shared<Program>(std::move(build), Program::Options());
  }
}

Group::~Group() = default;

void Group::run(jit::Stack& stack) {
  State& state = *state_;
  c10::SmallVector<c10::IValue, 8> results;
  const Outcome outcome = state.program->run(jit::last(stack, state.input_count), results);
  if (C10_LIKELY(outcome == Outcome::Done)) {
    jit::drop(stack, state.input_count);
    for (c10::IValue& result : results) {
      stack.push_back(std::move(result));
    }
    return;
  }
  // Many library steps cannot be part of an autograd node. The groups between them then take the call, and say
  // themselves if anything else is in the way.
  if (state.differentiable && !state.library_ops.empty() && recordsGradients(jit::last(stack, state.input_count))) {
    state.fallbacks.run({state.library_ops}, stack);
    return;
  }
  if (outcome == Outcome::Refused) {
    counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
  }
  state.fallbacks.run(state.fallbackFor(outcome, jit::last(stack, state.input_count)), stack);
}

void Group::runUnfused(jit::Stack& stack) {
  state_->fallbacks.run({firstNodes(state_->source->nodes.size())}, stack);
}

}  // namespace tsfuser
