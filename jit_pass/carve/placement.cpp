#include "jit_pass/carve/placement.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "kernel_cache/host_tensor.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

bool isProfile(const jit::Node* node) {
  return isOneOf(node, {prim::profile, prim::profile_ivalue}) && node->outputs().size() == 1;
}

const jit::Value* behindProfiles(const jit::Value* value) {
  while (isProfile(value->node())) {
    value = value->node()->input();
  }
  return value;
}

bool isConstantOffDevice(const jit::Value* value) {
  const at::Tensor tensor = jit::constant_as<at::Tensor>(behindProfiles(value)).value_or(at::Tensor());
  return tensor.defined() && tensor.dim() > 0 && !hasKernels(tensor.device());
}

std::vector<const jit::Value*> tensorsOf(const jit::Node* node) {
  std::vector<const jit::Value*> tensors;
  std::copy_if(node->inputs().begin(), node->inputs().end(), std::back_inserter(tensors), isTensor);
  std::copy_if(node->outputs().begin(), node->outputs().end(), std::back_inserter(tensors), isTensor);
  return tensors;
}

bool fusesComplexTensors(const jit::Node* node) {
  const OpEntry* entry = findOp(*node);
  return entry != nullptr && (entry->kind == OpKind::Host || (entry->row->build_complex && !entry->derived));
}

}  // namespace

bool hasKernels(c10::Device device) {
  return device.is_cuda() || (device.is_cpu() && options().emulate);
}

bool isKernelType(c10::ScalarType dtype) {
  return dtype == c10::kBool || dtype == c10::kByte || dtype == c10::kChar || dtype == c10::kShort ||
         dtype == c10::kInt || dtype == c10::kLong || dtype == c10::kHalf || dtype == c10::kBFloat16 ||
         dtype == c10::kFloat || dtype == c10::kDouble;
}

bool isPairType(c10::ScalarType dtype) {
  return dtype == c10::kComplexFloat || dtype == c10::kComplexDouble;
}

Placement::Placement(jit::Graph& graph) {
  const auto see = [&](const jit::Value* value, const c10::TypePtr& type) {
    if (const auto tensor = type->cast<c10::TensorType>(); tensor && tensor->device()) {
      seen_.emplace(behindProfiles(value), tensor);
      seen_kernel_device_ |= hasKernels(*tensor->device());
      seen_gradients_ |= tensor->requiresGrad().value_or(false);
    }
  };
  // The legacy executor has no profile nodes, and writes what it knows into the types.
  for (const jit::Value* input : graph.inputs()) {
    see(input, input->type());
  }
  for (const jit::Node* node : allNodes(graph)) {
    if (node->kind() == prim::profile && isProfile(node)) {
      see(node->input(), node->ty(c10::attr::profiled_type));
    } else if (node->kind() != prim::Constant) {  // a saved module's constants may be loaded to any device
      for (const jit::Value* output : node->outputs()) {
        see(output, output->type());
      }
    }
  }
}

void Placement::removeProfiles(jit::Graph& graph) const {
  for (jit::Node* node : allNodes(graph)) {
    if (!isProfile(node)) {
      continue;
    }
    const Guess input = guess(node->input());
    if (input.on_host || !input.device || hasKernels(*input.device)) {
      node->output()->replaceAllUsesWith(node->input());
      node->destroy();
    }
  }
}

void Placement::replace(jit::Value* value, jit::Value* successor) {
  if (auto entry = seen_.extract(value)) {
    seen_.emplace(behindProfiles(successor), std::move(entry.mapped()));
  }
  value->replaceAllUsesWith(successor);
}

void Placement::propagate(jit::Graph& graph) {
  for (const jit::Node* node : allNodes(graph)) {
    if (std::none_of(node->outputs().begin(), node->outputs().end(), isTensor)) {
      continue;
    }
    const Guess result = guessOutput(node);
    for (const jit::Value* output : node->outputs()) {
      if (result.on_host || seen(output) == nullptr) {
        guesses_.emplace(output, result);
      }
    }
  }
}

Placement::Guess Placement::guessOutput(const jit::Node* node) const {
  if (node->kind() == prim::Constant) {
    const at::Tensor tensor = jit::constant_as<at::Tensor>(node->output()).value_or(at::Tensor());
    return {isCpuScalar(tensor), std::nullopt};
  }
  if (node->kind() == prim::NumToTensor) {
    return {true, std::nullopt};
  }
  if (!node->blocks().empty() || !fusibleKind(node)) {
    return {};
  }
  const jit::Value* target = inputNamed(node, "device");
  if (target != nullptr && !target->mustBeNone()) {
    return {false, jit::constant_as<c10::Device>(target)};
  }
  Guess result;
  bool has_tensor = false;
  for (const jit::Value* input : node->inputs()) {
    if (!isTensor(input)) {
      continue;
    }
    const Guess operand = guess(input);
    if (!operand.on_host && (!operand.device || hasKernels(*operand.device))) {
      return operand;
    }
    result = has_tensor && operand.on_host ? result : operand;
    has_tensor = true;
  }
  if (!has_tensor) {
    return {false, target != nullptr ? std::optional(c10::Device(c10::kCPU)) : std::nullopt};
  }
  // With a list of sizes, as for `new_zeros` or `expand`, a 0-dim operand may give a result of any rank.
  const bool takes_sizes = std::any_of(node->inputs().begin(), node->inputs().end(), [](const jit::Value* input) {
    return input->type()->kind() == c10::TypeKind::ListType;
  });
  return result.on_host && takes_sizes ? Guess{} : result;
}

Placement::Guess Placement::guess(const jit::Value* value) const {
  if (const auto found = guesses_.find(behindProfiles(value)); found != guesses_.end()) {
    return found->second;
  }
  const c10::TensorType* type = seen(value);
  if (type == nullptr) {
    return {};
  }
  const bool on_host = type->device()->is_cpu() && type->dim() == size_t{0} && !options().emulate;
  return {on_host, on_host ? std::nullopt : type->device()};
}

const c10::TensorType* Placement::seen(const jit::Value* value) const {
  const auto found = seen_.find(behindProfiles(value));
  return found != seen_.end() ? found->second.get() : nullptr;
}

bool Placement::isHostTensor(const jit::Value* value) const {
  return guess(value).on_host;
}

std::optional<c10::Device> Placement::deviceOf(const jit::Node* node) const {
  for (const jit::Value* tensor : tensorsOf(node)) {
    // Only a device that was seen is sure to have its index.
    if (const c10::TensorType* type = seen(tensor); type != nullptr && !isHostTensor(tensor)) {
      return type->device();
    }
  }
  return std::nullopt;
}

const char* Placement::objection(const jit::Node* node) const {
  const std::optional<c10::Device> device = deviceOf(node);
  for (const jit::Value* tensor : tensorsOf(node)) {
    const Guess where = guess(tensor);
    const c10::TensorType* type = seen(tensor);
    // An operand that is only guessed to be on the CPU may be a 0-dim one.
    const bool is_sure = type != nullptr || tensor->node() == node || inputNamed(node, "device") != nullptr;
    if (is_sure && where.device && !hasKernels(*where.device)) {
      return kOffDevice;
    }
    if (type != nullptr && !where.on_host && type->device() != device) {
      return "its tensors are on different devices";
    }
    if (type != nullptr && type->scalarType() && !isKernelType(*type->scalarType()) &&
        !(isPairType(*type->scalarType()) && fusesComplexTensors(node))) {
      return "kernels do not take the dtype of one of its tensors";
    }
  }
  // A `to(device)` of a tensor whose device is unknown may copy between devices, which would make its group fall back.
  // Leaving it out loses little if no fusible op makes that tensor.
  const jit::Value* target = propertiesOf(node).may_copy ? inputNamed(node, "device") : nullptr;
  if (target != nullptr && !target->mustBeNone() && !fusibleKind(node->input(0)->node()) &&
      (!device || isConstantOffDevice(node->input(0)))) {
    return "it may copy between devices";
  }
  return nullptr;
}

}  // namespace tsfuser
