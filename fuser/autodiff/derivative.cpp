#include "fuser/autodiff/derivative.h"

#include <algorithm>

#include "fuser/autodiff/rebuilder.h"
#include "fuser/cost/cost_model.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {
namespace {

// The tensors that `roots` need, short of what lies behind `ends`.
TensorSet reachedFrom(Tensors roots, const TensorSet& ends) {
  TensorSet reached;
  while (!roots.empty()) {
    const TensorView* tensor = roots.back();
    roots.pop_back();
    if (reached.insert(tensor).second && ends.count(tensor) == 0 && tensor->definition() != nullptr) {
      roots.insert(roots.end(), tensor->definition()->operands.begin(), tensor->definition()->operands.end());
    }
  }
  return reached;
}

TensorView* seedFor(const TensorView& output) {
  return output.fusion()->newTensor(output.dtype(), newAxes(*output.fusion(), output.sizes()));
}

}  // namespace

Derivative::Derivative(const Fusion& forward, const Tensors& outputs, const Tensors& sources)
    : copy_(forward.sharedIndices()) {
  Rebuilder copy(copy_);
  Tensors keepable;
  for (TensorView* tensor : dependencyOrder(outputs)) {
    if (tensor->definition() == nullptr) {
      leaves_.push_back(copy.placeholder(tensor));
    }
    if (!cost::isRecomputable(*tensor)) {
      keepable.push_back(tensor);
    }
  }
  seeded_ = copy(outputs);
  const TensorSet all_sources(sources.begin(), sources.end());
  Tensors candidates;
  std::copy_if(keepable.begin(), keepable.end(), std::back_inserter(candidates),
               [&](const TensorView* tensor) { return all_sources.count(tensor) != 0; });

  // With every seed present and every gradient wanted, backward reads all that it ever may.
  Tensors seeds;
  std::transform(seeded_.begin(), seeded_.end(), std::back_inserter(seeds), [](auto* out) { return seedFor(*out); });
  const Gradients gradients = differentiate(seeded_, seeds, copy(candidates));
  Tensors roots;
  for (TensorView* source : candidates) {
    if (const auto found = gradients.find(copy(source)); found != gradients.end()) {
      needs_.sources.push_back(source);
      if (found->second != nullptr) {
        roots.push_back(found->second);
      }
    }
  }
  const Tensors copies = copy(keepable);
  const TensorSet ends(copies.begin(), copies.end());
  const TensorSet reached = reachedFrom(roots, ends);
  needs_.accumulates = std::any_of(reached.begin(), reached.end(), [&](const TensorView* tensor) {
    return ends.count(tensor) == 0 && tensor->definition() != nullptr &&
           tensor->definition()->kind == ExprKind::Accumulate;
  });
  for (TensorView* tensor : keepable) {
    if (reached.count(copy(tensor)) != 0) {
      (tensor->definition() == nullptr ? needs_.inputs : needs_.results).push_back(tensor);
    }
  }
  const auto constant_results = std::stable_partition(needs_.results.begin(), needs_.results.end(), [&](auto* result) {
    const auto found = gradients.find(copy(result));
    return found != gradients.end() && found->second != nullptr;
  });
  needs_.differentiable_results = constant_results - needs_.results.begin();
  needs_.symbols = copy.sharedSymbols();

  sources_ = copy(needs_.sources);
  inputs_ = copy(needs_.inputs);
  results_ = copy(needs_.results);
  seeded_.insert(seeded_.end(), results_.begin(), results_.begin() + (constant_results - needs_.results.begin()));
}

Tensors Derivative::build(Fusion& backward, const Arguments& arguments) const {
  // Forward is made whole again and differentiated in a draft. Only what the gradients need moves on to `backward`.
  Fusion draft(backward.sharedIndices());
  Rebuilder to_draft(draft);
  for (size_t k = 0; k < needs_.symbols.size(); ++k) {
    to_draft.bind(needs_.symbols[k], arguments.symbols.at(k));
  }
  for (const TensorView* leaf : leaves_) {
    to_draft.placeholder(leaf);
  }
  const Tensors outputs = to_draft(seeded_);

  Rebuilder to_backward(backward);
  const auto supply = [&](const Tensors& kept, const Supply& from) {
    for (size_t k = 0; k < kept.size(); ++k) {
      const TensorView* tensor = to_draft(kept[k]);
      // A hook on saved tensors may give one back in another type.
      to_backward.bind(tensor, cast(from(k, tensor->sizes()), tensor->dtype()));
    }
  };
  supply(inputs_, arguments.inputs);
  supply(results_, arguments.results);
  Tensors seeds(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (TensorView* given = arguments.seeds(k, outputs[k]->sizes())) {
      seeds[k] = seedFor(*outputs[k]);
      to_backward.bind(seeds[k], given);
    }
  }
  Tensors wanted;
  for (size_t k = 0; k < sources_.size(); ++k) {
    if (arguments.wanted.at(k)) {
      wanted.push_back(to_draft(sources_[k]));
    }
  }

  const Gradients gradients = differentiate(outputs, seeds, wanted);
  Tensors results(sources_.size());
  for (size_t k = 0; k < sources_.size(); ++k) {
    const TensorView* source = to_draft(sources_[k]);
    if (const auto found = gradients.find(source); found != gradients.end()) {
      results[k] = to_backward(found->second != nullptr ? found->second : zeroGradient(source));
    }
  }
  return results;
}

}  // namespace tsfuser
