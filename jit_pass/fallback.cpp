#include "jit_pass/fallback.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <map>
#include <mutex>
#include <tuple>

#include "jit_pass/carve/carve.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

using Runner = std::function<void(jit::Stack&)>;

constexpr const char* kFunctionName = "tsfuser_group";

thread_local bool is_in_executor = false;

struct FallbackOrder {
  bool operator()(const Fallback& a, const Fallback& b) const {
    return std::tie(a.in_executor, a.left_out) < std::tie(b.in_executor, b.left_out);
  }
};

std::shared_ptr<jit::Graph> carvedWithout(const GroupProgram& program, const std::vector<int>& left_out) {
  std::shared_ptr<jit::Graph> graph = program.graph->copy();
  const std::vector<jit::Node*> nodes = allNodes(*graph);
  if (left_out.size() < nodes.size()) {
    CarveOptions options;
    options.differentiable = program.differentiable;
    options.boundary = &program.lifetimes;
    for (const int position : left_out) {
      options.left_out.insert(nodes[position]);
    }
    carveGroups(graph, options);
  }
  return graph;
}

Runner inInterpreter(const std::shared_ptr<jit::Graph>& graph) {
  return [code = jit::Code(graph, kFunctionName)](jit::Stack& stack) { jit::InterpreterState(code).run(stack); };
}

Runner inExecutor(const std::shared_ptr<jit::Graph>& graph) {
  return [executor = jit::GraphExecutor(graph, kFunctionName)](jit::Stack& stack) mutable {
    is_in_executor = true;
    const auto reset = c10::make_scope_exit([] { is_in_executor = false; });
    executor.run(stack);
  };
}

}  // namespace

struct Fallbacks::State {
  struct Entry {
    std::once_flag made;
    Runner runner;
  };

  Entry& entryFor(const Fallback& fallback) {
    const std::lock_guard<std::mutex> lock(mutex);
    return entries[fallback];
  }

  GroupProgram program;
  std::mutex mutex;  // held only for the look-up
  std::map<Fallback, Entry, FallbackOrder> entries;
};

Fallbacks::Fallbacks(GroupProgram program) : state_(std::make_unique<State>()) {
  state_->program = std::move(program);
}

Fallbacks::~Fallbacks() = default;

void Fallbacks::run(const Fallback& fallback, jit::Stack& stack) {
  State::Entry& entry = state_->entryFor(fallback);
  std::call_once(entry.made, [&] {
    const std::shared_ptr<jit::Graph> graph = carvedWithout(state_->program, fallback.left_out);
    entry.runner = fallback.in_executor ? inExecutor(graph) : inInterpreter(graph);
  });
  entry.runner(stack);
}

bool Fallbacks::isInExecutor() {
  return is_in_executor;
}

}  // namespace tsfuser
