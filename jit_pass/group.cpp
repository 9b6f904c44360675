#include "jit_pass/group.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "jit_pass/autograd/differentiable_program.h"
#include "jit_pass/autograd/partial_gradients.h"
#include "jit_pass/builder/build.h"
#include "jit_pass/carve/carve.h"
#include "jit_pass/needs_gradients.h"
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

// A graph in an executor of its own, which profiles it, differentiates it and carves the two halves. A group that was
// carved while nothing needed gradients runs so once something does.
class LazyExecutor {
 public:
  // The groups of such an executor must not make executors in turn: TorchScript has left them as they are.
  static bool isRunning() { return running; }

  void run(jit::Stack& stack, jit::Graph& graph) {
    std::call_once(made_, [&] { executor_ = jit::GraphExecutor(graph.copy(), "tsfuser_group"); });
    running = true;
    const auto reset = c10::make_scope_exit([] { running = false; });
    executor_.run(stack);
  }

 private:
  static inline thread_local bool running = false;

  std::once_flag made_;
  jit::GraphExecutor executor_;
};

bool writes(const jit::Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return (schema != nullptr && schema->is_mutable()) ||
         std::any_of(node->blocks().begin(), node->blocks().end(), [](const jit::Block* block) {
           return std::any_of(block->nodes().begin(), block->nodes().end(), writes);
         });
}

// What the build function shares with its group. An autograd node may keep it after the group has gone.
struct Source {
  std::shared_ptr<jit::Graph> graph;
  // The first node that a build could not take.
  std::atomic<const jit::Node*> obstacle{nullptr};

  void build(Definition& definition) {
    try {
      const std::vector<SymbolicValue> results = buildGraph(*graph, definition);
      if (recordsGradients(definition.arguments())) {
        warnOfPartialGradients(definition, results);
      }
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
  const jit::Node* last_write = nullptr;

  LazyCode unfused;
  LazyCode cut_at_writes;
  LazyCode cut_after_writes;
  LazyCode cut_at_obstacle;
  LazyExecutor with_stock_gradients;

  // Runs the subgraph carved anew. The new groups check their own inputs, so that is right for any arguments.
  void runCut(LazyCode& code, jit::Stack& stack, CarveOptions options) const {
    code.run(stack, [&] {
      std::shared_ptr<jit::Graph> graph = source->graph->copy();
      if (options.left_out != nullptr) {
        auto copy = graph->nodes().begin();
        for (auto node = source->graph->nodes().begin(); *node != options.left_out; ++node) {
          ++copy;
        }
        options.left_out = *copy;
      }
      options.differentiable = differentiable;
      carveGroups(graph, options);
      return graph;
    });
  }
};

Group::Group(std::shared_ptr<jit::Graph> subgraph, bool differentiable) : state_(std::make_unique<State>()) {
  state_->input_count = subgraph->inputs().size();
  state_->differentiable = differentiable;
  for (const jit::Node* node : subgraph->nodes()) {
    state_->last_write = writes(node) ? node : state_->last_write;
  }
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
  CarveOptions cut;
  cut.left_out = state.source->obstacle;
  if (outcome == Outcome::Refused) {
    counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
  }
  const bool needs_gradients = recordsGradients(jit::last(stack, state.input_count));
  if (needs_gradients && !state.differentiable && !LazyExecutor::isRunning()) {
    state.with_stock_gradients.run(stack, *state.source->graph);
  } else if (needs_gradients && state.differentiable && state.last_write != nullptr) {
    // A group saves its inputs for backward, so none may come before a write that is now PyTorch's to do.
    cut.left_out = state.last_write;
    cut.fuse_before_left_out = false;
    state.runCut(state.cut_after_writes, stack, cut);
  } else if (outcome == Outcome::Overlap) {
    cut.left_out = nullptr;
    cut.fuse_writes = false;
    state.runCut(state.cut_at_writes, stack, cut);
  } else if (cut.left_out != nullptr) {
    state.runCut(state.cut_at_obstacle, stack, cut);
  } else {
    runUnfused(stack);
  }
}

void Group::runUnfused(jit::Stack& stack) {
  state_->unfused.run(stack, [this] { return state_->source->graph; });
}

}  // namespace tsfuser
