#include "fuser/autodiff/branches.h"

#include <map>

#include "fuser/disjoint_sets.h"

namespace tsfuser {
namespace {

// The tensors between `outputs` and `sources`, apart from those that only rearrange a source.
TensorSet intermediates(const Tensors& outputs, const Tensors& sources) {
  const TensorSet needing = needingGradients(outputs, sources);
  TensorSet found;
  for (const TensorView* tensor : dependencyOrder(outputs)) {
    const Expr* expr = tensor->definition();
    if (expr != nullptr && needing.count(tensor) != 0 &&
        (!expr->isViewOrCast() || found.count(expr->operands[0]) != 0)) {
      found.insert(tensor);
    }
  }
  return found;
}

}  // namespace

std::vector<Tensors> findBranches(const Tensors& outputs, const Tensors& sources) {
  const TensorSet between = intermediates(outputs, sources);
  DisjointSets joined(outputs.size());
  std::unordered_map<const TensorView*, int> first_reached_by;
  for (int output = 0; output < static_cast<int>(outputs.size()); ++output) {
    for (Tensors pending{outputs[output]}; !pending.empty();) {
      const TensorView* tensor = pending.back();
      pending.pop_back();
      if (between.count(tensor) == 0) {
        continue;
      }
      const auto [other, is_new] = first_reached_by.emplace(tensor, output);
      if (is_new) {
        const Expr& expr = *tensor->definition();
        for (size_t k = 0; k < expr.operands.size(); ++k) {
          if (passesGradient(expr, k)) {
            pending.push_back(expr.operands[k]);
          }
        }
      } else {
        joined.unite(other->second, output);
      }
    }
  }
  std::map<int, Tensors> members;
  for (int output = 0; output < static_cast<int>(outputs.size()); ++output) {
    members[joined.find(output)].push_back(outputs[output]);
  }
  std::vector<Tensors> branches;
  for (auto& entry : members) {
    branches.push_back(std::move(entry.second));
  }
  return branches;
}

}  // namespace tsfuser
