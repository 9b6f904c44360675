#include "jit_pass/autograd/partial_gradients.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>

#include "fuser/autodiff/gradients.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

namespace autograd = torch::autograd;

// Whether a gradient passes from another of `results` to `result` inside the group.
bool isUsedInside(const Operand& result, const Operands& results) {
  if (result.isDetached() || (result.isBase() && result.storage()->argument())) {
    return false;
  }
  TensorView* value = result.value();
  Tensors others;
  for (const Operand& other : results) {
    // Autograd itself leads from a returned view to its base.
    if (other.storage() != result.storage() || (!result.isBase() && other.value() != value)) {
      others.push_back(other.value());
    }
  }
  const TensorSet needing = needingGradients(others, {value});
  return std::any_of(others.begin(), others.end(), [&](const TensorView* other) { return needing.count(other) != 0; });
}

// The engine calls a hook on a tensor also where it only captures the gradient, and does not run the node.
class Warning final : public autograd::FunctionPreHook {
 public:
  Warning(autograd::Node& node, uint32_t slot, std::shared_ptr<std::atomic<bool>> is_given)
      : node_(node), slot_(slot), is_given_(std::move(is_given)) {}

  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    if (!*is_given_ && (isCaptured() || node_.retains_grad_hooks().count(slot_) != 0 || mayBeHooked()) &&
        !is_given_->exchange(true)) {
      TORCH_WARN(
          "tsfuser: a fused group returns a tensor and also computes other results from it. The gradient that "
          "torch.autograd.grad, retain_grad or a hook gets for that tensor leaves out those uses. The gradients of "
          "inputs and parameters are whole. Call retain_grad() on the tensor inside the script to keep it out of "
          "groups.");
    }
    return gradients;
  }

 private:
  bool isCaptured() const {
    const auto* tasks = autograd::get_current_graph_task_exec_info();
    if (tasks == nullptr) {
      return false;
    }
    const auto task = tasks->find(&node_);
    return task != tasks->end() && task->second.captures_ != nullptr &&
           std::any_of(task->second.captures_->begin(), task->second.captures_->end(),
                       [this](const auto& capture) { return capture.input_idx_ == static_cast<int>(slot_); });
  }

  // A hook from Python does not tell which of the node's results it is on.
  bool mayBeHooked() const {
    const auto& hooks = node_.tensor_pre_hooks();
    return std::any_of(hooks.begin(), hooks.end(),
                       [](const auto& hook) { return dynamic_cast<const Warning*>(hook.get()) == nullptr; });
  }

  autograd::Node& node_;  // it owns this hook
  uint32_t slot_;
  std::shared_ptr<std::atomic<bool>> is_given_;
};

}  // namespace

void warnOfPartialGradients(Definition& definition, const std::vector<SymbolicValue>& results,
                            const Lifetimes& lifetimes) {
  Operands tensors;
  std::vector<size_t> places;
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].usesDevice() && c10::isFloatingType(results[k].operand().dtype())) {
      tensors.push_back(results[k].operand());
      places.push_back(k);
    }
  }
  std::vector<size_t> used;
  for (size_t k = 0; tensors.size() > 1 && k < tensors.size(); ++k) {
    if (!lifetimes.isInternal(places[k]) && isUsedInside(tensors[k], tensors)) {
      used.push_back(places[k]);
    }
  }
  if (used.empty()) {
    return;
  }
  const auto is_given = std::make_shared<std::atomic<bool>>(false);
  definition.record().result_observer = [used, is_given](c10::ArrayRef<c10::IValue> values) {
    for (const size_t k : used) {
      const at::Tensor& result = values[k].toTensor();
      if (const auto& node = result.grad_fn()) {
        node->add_tensor_pre_hook(std::make_unique<Warning>(*node, result.output_nr(), is_given));
      }
    }
  };
}

}  // namespace tsfuser
