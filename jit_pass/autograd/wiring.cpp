#include "jit_pass/autograd/wiring.h"

#include "fuser/autodiff/backward_plan.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

Wiring wire(Definition& forward, const NodePlan& plan) {
  using Kind = Wiring::Saved::Kind;
  BuildRecord& record = forward.record();
  // The number of each input among the inputs, and of each output among the allocations.
  std::unordered_map<const TensorView*, int> numbers;
  for (size_t k = 0; k < record.inputs.size(); ++k) {
    numbers.emplace(forward.fusion().inputs()[k], k);
  }
  for (size_t k = 0; k < record.allocations.size(); ++k) {
    numbers.emplace(record.allocations[k].tensor, k);
  }

  Wiring wiring;
  wiring.branch_count = plan.branch_count;
  for (const TensorView* source : plan.sources) {
    wiring.edges.push_back(record.inputs[numbers.at(source)].number);
  }
  TensorSet own_outputs;
  for (const auto& [output, branch] : plan.seeded) {
    wiring.seeded.push_back({numbers.at(output), branch});
    own_outputs.insert(output);
  }
  for (const auto& [holder, branches, passes_gradients] : plan.saved) {
    const int number = numbers.at(holder);
    if (holder->memoryType() == MemoryType::Parameter) {
      wiring.parameters.push_back(number);
    } else if (holder->definition() == nullptr) {
      wiring.saved.push_back({Kind::Argument, record.inputs[number].number, branches});
    } else if (own_outputs.count(holder) != 0) {
      wiring.saved.push_back({Kind::OwnOutput, number, branches});
    } else {
      wiring.saved.push_back({passes_gradients ? Kind::OtherOutput : Kind::Constant, number, branches});
    }
  }
  const Indices& symbols = plan.derivative->symbols();
  wiring.first_integer = record.observed.size();
  wiring.integer_count = symbols.size();
  record.observed.insert(record.observed.end(), symbols.begin(), symbols.end());
  return wiring;
}

}  // namespace tsfuser
