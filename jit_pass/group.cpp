#include "jit_pass/group.h"

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "jit_pass/autograd/differentiable_program.h"
#include "jit_pass/builder/build.h"
#include "jit_pass/carve/carve.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// A graph in the interpreter. Most groups never need one, so it is made at its first run.
class LazyCode {
 public:
  template <typename MakeGraph>
  void run(jit::Stack& stack, const MakeGraph& make_graph) {
    std::call_once(made_, [&] { code_ = jit::Code(make_graph(), "tsfuser_group"); });
    jit::InterpreterState(code_).run(stack);
  }

 private:
  std::once_flag made_;
  jit::Code code_;
};

bool hasWrites(const jit::Block& block) {
  return std::any_of(block.nodes().begin(), block.nodes().end(), [](const jit::Node* node) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    return (schema != nullptr && schema->is_mutable()) ||
           std::any_of(node->blocks().begin(), node->blocks().end(),
                       [](const jit::Block* inner) { return hasWrites(*inner); });
  });
}

// What the build function shares with its group. An autograd node may keep it after the group has gone.
struct Source {
  std::shared_ptr<jit::Graph> graph;
  // The first node that a build could not take.
  std::atomic<const jit::Node*> obstacle{nullptr};

  void build(Definition& definition) {
    try {
      buildGraph(*graph, definition);
    } catch (const UnsupportedNode& refusal) {
      const jit::Node* none = nullptr;
      obstacle.compare_exchange_strong(none, &refusal.node());
      throw;
    }
  }
};

}  // namespace

struct Group::State {
  std::shared_ptr<Source> source;
  std::shared_ptr<Program> program;
  size_t input_count = 0;
  bool differentiable = false;
  bool has_writes = false;

  LazyCode unfused;
  LazyCode cut_at_writes;
  LazyCode cut_at_obstacle;

  void runCutAtWrites(jit::Stack& stack) {
    cut_at_writes.run(stack, [this] {
      std::shared_ptr<jit::Graph> graph = source->graph->copy();
      CarveOptions options;
      options.differentiable = differentiable;
      options.fuse_writes = false;
      carveGroups(graph, options);
      return graph;
    });
  }

  // The groups on either side check their own inputs, so this is right whatever the call was refused for.
  void runCutAtObstacle(jit::Stack& stack) {
    cut_at_obstacle.run(stack, [this] {
      std::shared_ptr<jit::Graph> graph = source->graph->copy();
      auto copy = graph->nodes().begin();
      for (auto node = source->graph->nodes().begin(); *node != source->obstacle; ++node) {
        ++copy;
      }
      CarveOptions options;
      options.differentiable = differentiable;
      options.left_out = *copy;
      carveGroups(graph, options);
      return graph;
    });
  }
};

Group::Group(std::shared_ptr<jit::Graph> subgraph, bool differentiable) : state_(std::make_unique<State>()) {
  state_->input_count = subgraph->inputs().size();
  state_->differentiable = differentiable;
  state_->has_writes = hasWrites(*subgraph->block());
  state_->source = std::make_shared<Source>();
  state_->source->graph = std::move(subgraph);
  BuildFunction build = [source = state_->source](Definition& definition) { source->build(definition); };
  if (differentiable) {
    state_->program = std::make_shared<DifferentiableProgram>(std::move(build));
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
  const bool has_obstacle = state.source->obstacle != nullptr;
  // A write that autograd must see is eager's to do, and the rest stays fused.
  if (state.has_writes && (outcome == Outcome::Overlap || (state.differentiable && !has_obstacle))) {
    state.runCutAtWrites(stack);
    return;
  }
  counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
  if (has_obstacle) {
    state.runCutAtObstacle(stack);
  } else {
    runUnfused(stack);
  }
}

void Group::runUnfused(jit::Stack& stack) {
  state_->unfused.run(stack, [this] { return state_->source->graph; });
}

}  // namespace tsfuser
