#include "jit_pass/foreign_tensors.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/placement.h"
#include "jit_pass/host_torch.h"
#include "jit_pass/script/graph_walk.h"
#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// The device of the first argument that kernels can take.
std::optional<c10::Device> kernelDeviceOf(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    const at::Tensor tensor = argument.isTensor() ? argument.toTensor() : at::Tensor();
    if (tensor.defined() && isPlain(tensor) && hasKernels(tensor.device()) && !isCpuScalar(tensor)) {
      return tensor.device();
    }
  }
  return std::nullopt;
}

bool isForeign(const c10::IValue& value, std::optional<c10::Device> device) {
  if (value.isList()) {
    const auto elements = value.toListRef();
    return std::any_of(elements.begin(), elements.end(), [&](const auto& inner) { return isForeign(inner, device); });
  }
  if (!value.isTensor() || !value.toTensor().defined()) {
    return false;
  }
  const at::Tensor& tensor = value.toTensor();
  const bool has_pairs = isPairType(tensor.scalar_type()) && hasKernels(tensor.device());
  return !isPlain(tensor) || !(isKernelType(tensor.scalar_type()) || has_pairs) ||
         (tensor.device() != device && !isCpuScalar(tensor));
}

// What this thread's unfused run has met.
struct Observation {
  std::optional<c10::Device> device;
  std::unordered_set<size_t> foreign;  // values, by Value::unique
};

thread_local Observation* observation = nullptr;

void observe(jit::Stack& stack) {
  const auto number = static_cast<size_t>(jit::pop(stack).toInt());
  if (const c10::IValue value = jit::pop(stack); observation != nullptr && isForeign(value, observation->device)) {
    observation->foreign.insert(number);
  }
}

[[maybe_unused]] const bool registration = registerInOwnTorch([] {
  jit::registerOperator(
      jit::Operator("tsfuser::_observe(Any value, int number) -> ()", observe, c10::AliasAnalysisKind::CONSERVATIVE));
});

}  // namespace

std::vector<int> findForeignArguments(c10::ArrayRef<c10::IValue> arguments) {
  const std::optional<c10::Device> device = kernelDeviceOf(arguments);
  std::vector<int> positions;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (isForeign(arguments[k], device)) {
      positions.push_back(static_cast<int>(k));
    }
  }
  return positions;
}

std::vector<int> runAndFindForeignNodes(jit::Graph& graph, jit::Stack& stack) {
  const std::shared_ptr<jit::Graph> watched = graph.copy();
  const std::vector<jit::Node*> nodes = allNodes(*watched);
  const auto watch = [&](c10::ArrayRef<jit::Value*> values, jit::Node* next) {
    const jit::WithInsertPoint before(next);
    for (jit::Value* value : values) {
      if (mayHoldTensor(*value->type()) && value->node()->kind() != c10::prim::Uninitialized) {
        jit::Value* number = watched->insertConstant(static_cast<int64_t>(value->unique()));
        watched->insertNode(watched->create(c10::Symbol::fromQualString("tsfuser::_observe"), {value, number}, 0));
      }
    }
  };
  watch(watched->inputs(), watched->nodes().front());
  for (jit::Node* node : nodes) {
    watch(node->outputs(), node->next());
  }
  Observation met{kernelDeviceOf(jit::last(stack, graph.inputs().size())), {}};
  const auto restore = c10::make_scope_exit([outer = std::exchange(observation, &met)] { observation = outer; });
  jit::InterpreterState(jit::Code(watched, "tsfuser_group")).run(stack);

  const auto holds_foreign = [&](c10::ArrayRef<jit::Value*> values) {
    return std::any_of(values.begin(), values.end(),
                       [&](const jit::Value* value) { return met.foreign.count(value->unique()) > 0; });
  };
  std::vector<int> positions;
  for (size_t k = 0; k < nodes.size(); ++k) {
    const bool carries = std::any_of(nodes[k]->blocks().begin(), nodes[k]->blocks().end(),
                                     [&](jit::Block* block) { return holds_foreign(block->outputs()); });
    if (carries || holds_foreign(nodes[k]->inputs()) || holds_foreign(nodes[k]->outputs())) {
      positions.push_back(static_cast<int>(k));
    }
  }
  return positions;
}

}  // namespace tsfuser
