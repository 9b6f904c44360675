#include "fuser/autodiff/derivative.h"

#include "fuser/autodiff/rebuilder.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {

Derivative::Derivative(const Fusion& forward, const Tensors& seeded, const Tensors& sources, const Tensors& saved)
    : copy_(forward.sharedIndices()) {
  Rebuilder copy(copy_);
  for (const TensorView* tensor : dependencyOrder(seeded)) {
    if (tensor->definition() == nullptr) {
      leaves_.push_back(copy.placeholder(tensor));
    }
  }
  seeded_ = copy(seeded);
  sources_ = copy(sources);
  saved_ = copy(saved);
  symbols_ = copy.sharedSymbols();
}

Tensors Derivative::build(Fusion& backward, const Arguments& arguments) const {
  // Forward is made whole again and differentiated in a draft. Only what the gradients need moves on to `backward`.
  Fusion draft(backward.sharedIndices());
  Rebuilder to_draft(draft);
  for (size_t k = 0; k < symbols_.size(); ++k) {
    to_draft.bind(symbols_[k], arguments.symbols.at(k));
  }
  for (const TensorView* leaf : leaves_) {
    to_draft.placeholder(leaf);
  }
  const Tensors outputs = to_draft(seeded_);

  Rebuilder to_backward(backward);
  for (size_t k = 0; k < saved_.size(); ++k) {
    const TensorView* tensor = to_draft(saved_[k]);
    if (TensorView* given = arguments.saved(k, tensor->sizes())) {
      // It may have been saved in 16 bits, and a hook on saved tensors may give it back in any type.
      to_backward.bind(tensor, cast(given, tensor->dtype()));
    }
  }
  Tensors seeds(outputs.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (TensorView* given = arguments.seeds(k, outputs[k]->sizes())) {
      seeds[k] = seedFor(outputs[k]);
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
  Tensors drafted;
  std::vector<size_t> places;
  for (size_t k = 0; k < sources_.size(); ++k) {
    const TensorView* source = to_draft(sources_[k]);
    if (const auto found = gradients.find(source); found != gradients.end()) {
      drafted.push_back(found->second != nullptr ? found->second : zeroGradient(source));
      places.push_back(k);
    }
  }
  const Tensors copies = to_backward(drafted);
  Tensors results(sources_.size());
  for (size_t k = 0; k < copies.size(); ++k) {
    results[places[k]] = copies[k];
  }
  return results;
}

}  // namespace tsfuser
