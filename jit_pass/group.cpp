#include "jit_pass/group.h"

#include <algorithm>
#include <numeric>

#include "jit_pass/autograd/differentiable_program.h"
#include "jit_pass/call_log.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/options.h"
#include "jit_pass/complex_tensors.h"
#include "jit_pass/fallback.h"
#include "jit_pass/foreign_tensors.h"
#include "jit_pass/group_source.h"
#include "jit_pass/needs_gradients.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/registry.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/random_nodes.h"
#include "jit_pass/switches.h"
#include "kernel_cache/arguments/modes.h"
#include "kernel_cache/program/run_steps.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

using Method = Fallback::Method;

constexpr const char* kOverlap = "it writes to an argument that may overlap another argument, or itself";
constexpr const char* kCompiling = "it is being compiled in the background";

std::vector<int> firstNodes(size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

template <typename Predicate>
std::vector<int> positionsWhere(const std::vector<jit::Node*>& nodes, const Predicate& predicate) {
  std::vector<int> positions = firstNodes(nodes.size());
  positions.erase(std::remove_if(positions.begin(), positions.end(), [&](int k) { return !predicate(nodes[k]); }),
                  positions.end());
  return positions;
}

// The nodes that may write to an argument, and the views through which they do.
std::vector<int> findArgumentWrites(jit::Graph& graph, const std::vector<jit::Node*>& nodes) {
  const EffectAnalysis effects(graph);
  NodeSet found;
  for (const jit::Node* node : nodes) {
    for (const jit::Value* target : writtenTensors(node)) {
      if (!effects.mayBeCallers(target)) {
        continue;
      }
      found.insert(node);
      const jit::Node* view = target->node();
      while (fusibleKind(view) == OpKind::View && found.insert(view).second) {
        view = view->input(0)->node();
      }
    }
  }
  return positionsWhere(nodes, [&](const jit::Node* node) { return found.count(node) > 0; });
}

// What groups with equal keys share.
struct Compiled {
  explicit Compiled(const GroupProgram& given) : source(std::make_shared<GroupSource>(given)) {
    BuildFunction build = [source = source](Definition& definition) { source->build(definition); };
    if (given.differentiable) {
      program = std::make_unique<DifferentiableProgram>(std::move(build), given.lifetimes);
    } else {
      program = std::make_unique<Program>(std::move(build), Program::Options());
    }
  }

  std::shared_ptr<GroupSource> source;
  std::unique_ptr<Program> program;
};

std::shared_ptr<Compiled> sharedCompiled(const GroupProgram& program, const std::string& key) {
  static auto* const registry = new Registry<Compiled>;
  return registry->findOrMake(key, [&] { return std::make_shared<Compiled>(program); });
}

std::string describeOrigin(const jit::Node& node) {
  const SourceLine where = sourceLineOf(&node);
  return fmt::format("raised by {}{}{}", node.kind().toQualString(),
                     where.file.empty() ? "" : fmt::format(" at {}:{}", where.file, where.line),
                     where.text.empty() ? "" : ": " + where.text);
}

}  // namespace

struct Group::State {
  State(const GroupProgram& given, const std::string& key)
      : compiled(sharedCompiled(given, key)),
        nodes(allNodes(*given.graph)),
        input_count(given.graph->inputs().size()),
        output_count(given.graph->outputs().size()),
        differentiable(given.differentiable),
        stored_inputs(given.stored_inputs),
        random_nodes(*given.graph),
        tensor_ops(positionsWhere(nodes, isTensorOp)),
        library_ops(positionsWhere(nodes, [](auto* node) { return fusibleKind(node) == OpKind::Library; })),
        argument_writes(findArgumentWrites(*given.graph, nodes)),
        fallbacks(given) {}

  Outcome runFused(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results) const {
    Program& program = *compiled->program;
    if (compilesInBackground()) {
      const Outcome outcome = program.runIfBuilt(arguments, results);
      if (outcome != Outcome::Unbuilt ||
          (!mustWait(arguments) && program.buildInBackground(arguments, stored_inputs))) {
        return outcome;
      }
    }
    return program.run(arguments, results);
  }

  // Unfused, a call would draw other numbers from the same seed, or save other tensors than a checkpoint's second run.
  // And `explain` tells of the steady state.
  bool mustWait(c10::ArrayRef<c10::IValue> arguments) const {
    return recordsGradients(arguments) || random_nodes.mayDraw(arguments) || CallLog::current() != nullptr;
  }

  // Leaves out as few nodes as are known to be in the way of a call that ended with `outcome`.
  Fallback fallbackFor(Outcome outcome, c10::ArrayRef<c10::IValue> arguments) const {
    const bool needs_gradients = recordsGradients(arguments);
    // An executor's own groups must not make executors in turn, as TorchScript has already passed over their ops.
    if (needs_gradients && !differentiable) {
      return withoutAll(Fallbacks::isInExecutor() ? Method::Carve : Method::Executor);
    }
    if (outcome == Outcome::Overlap) {
      return argument_writes.empty() ? withoutAll() : Fallback{argument_writes, Method::Carve, /*is_counted=*/false};
    }
    if (!lastRefusalIsOfAPart() || isDispatchIntercepted()) {
      return withoutAll();
    }
    if (std::vector<int> foreign = findForeignArguments(arguments); !foreign.empty()) {
      return {{}, Method::Observe, /*is_counted=*/true, std::move(foreign)};
    }
    std::optional<Fallback> without_node = compiled->source->withoutRefusedNode(lastRefusal());
    const bool ends_group = without_node && !without_node->is_counted;
    // Many library steps cannot be part of an autograd node. The groups between them then take the call, and say
    // themselves if anything else is in the way.
    if (needs_gradients && !library_ops.empty() && !ends_group) {
      return {library_ops, Method::Carve, /*is_counted=*/false};
    }
    if (without_node) {
      return *std::move(without_node);
    }
    if (needs_gradients && !argument_writes.empty()) {
      return {argument_writes};
    }
    // No node is known to be at fault. Of two halves, one that is refused is halved in turn.
    return tensor_ops.size() > 1 ? Fallback{{tensor_ops[tensor_ops.size() / 2]}, Method::Separate} : withoutAll();
  }

  Fallback withoutAll(Method method = Method::Carve) const { return {firstNodes(nodes.size()), method}; }

  const std::shared_ptr<Compiled> compiled;
  const std::vector<jit::Node*> nodes;  // of the graph that `fallbacks` holds, in the order by which it numbers them
  const size_t input_count;
  const size_t output_count;
  const bool differentiable;
  const std::vector<int> stored_inputs;
  const RandomNodes random_nodes;

  // These three hold positions of nodes.
  const std::vector<int> tensor_ops;
  const std::vector<int> library_ops;
  const std::vector<int> argument_writes;
  Fallbacks fallbacks;
};

Group::Group(const GroupProgram& program, const std::string& key) : state_(std::make_unique<State>(program, key)) {}

Group::~Group() = default;

std::shared_ptr<const Split> Group::run(jit::Stack& stack) {
  State& state = *state_;
  c10::SmallVector<c10::IValue, 8> results;
  Outcome outcome = Outcome::Refused;
  try {
    const c10::ArrayRef<c10::IValue> arguments = jit::last(stack, state.input_count);
    outcome = state.runFused(arguments, results);
    // Only a call that is not taken pays for the search for complex tensors.
    if (C10_UNLIKELY(outcome != Outcome::Done) && !isDispatchIntercepted()) {
      const std::optional<std::vector<c10::IValue>> reals = passAsReals(arguments);
      outcome = reals ? state.runFused(*reals, results) : outcome;
    }
  } catch (c10::Error& error) {
    if (const jit::Node* node = nodeOf(takeFailedFunction())) {
      error.add_context(describeOrigin(*node));
    }
    throw;
  }
  if (C10_LIKELY(outcome == Outcome::Done)) {
    if (results.size() > state.output_count) {
      restoreComplexResults(results, state.output_count);
    }
    jit::drop(stack, state.input_count);
    for (c10::IValue& result : results) {
      stack.push_back(std::move(result));
    }
    return nullptr;
  }
  if (outcome == Outcome::Unbuilt) {
    return state.fallbacks.run(state.withoutAll(), kCompiling, stack);
  }
  const Fallback fallback = state.fallbackFor(outcome, jit::last(stack, state.input_count));
  return state.fallbacks.run(fallback, outcome == Outcome::Overlap ? kOverlap : lastRefusal(), stack);
}

void Group::runUnfused(jit::Stack& stack) {
  Fallback fallback = state_->withoutAll();
  fallback.is_counted = false;
  state_->fallbacks.run(fallback, kSwitchedOff, stack);
}

const jit::Node* Group::nodeOf(const std::shared_ptr<const LibraryFunction>& function) const {
  const std::optional<int> position = state_->compiled->source->positionOf(function);
  return position ? state_->nodes[*position] : nullptr;
}

}  // namespace tsfuser
