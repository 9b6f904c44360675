#include "jit_pass/script/random_nodes.h"

#include <torch/csrc/jit/ir/constants.h>

#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"

namespace tsfuser {
namespace {

// None stands for training.
bool isOn(const c10::IValue& flag) {
  return !flag.isBool() || flag.toBool();
}

}  // namespace

RandomNodes::RandomNodes(torch::jit::Graph& graph) {
  for (const torch::jit::Node* node : allNodes(graph)) {
    if (fusibleKind(node) != OpKind::Random) {
      continue;
    }
    const torch::jit::Value* flag = inputNamed(node, "train");
    if (flag != nullptr && flag->node() == graph.param_node()) {
      training_flags_.push_back(flag->offset());
    } else {
      const std::optional<c10::IValue> constant = flag != nullptr ? torch::jit::toIValue(flag) : std::nullopt;
      always_draws_ = always_draws_ || !constant || isOn(*constant);
    }
  }
}

bool RandomNodes::mayDraw(c10::ArrayRef<c10::IValue> arguments) const {
  return always_draws_ ||
         std::any_of(training_flags_.begin(), training_flags_.end(), [&](size_t k) { return isOn(arguments[k]); });
}

}  // namespace tsfuser
