#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "fuser/autodiff/lifetime.h"

namespace tsfuser {

// What becomes of each input and each result of a group once it has run. Both lists are empty if nothing is known, and
// any tensor may then be overwritten.
struct Lifetimes {
  std::vector<Lifetime> inputs;
  std::vector<Lifetime> results;
  // The results, in rising order, that only the ops of the graph see. Nobody can ask for the gradient of one.
  std::vector<size_t> internal_results;

  bool isInternal(size_t k) const { return std::binary_search(internal_results.begin(), internal_results.end(), k); }
  Lifetime ofInput(size_t k) const { return k < inputs.size() ? inputs[k] : Lifetime::Changes; }
  Lifetime ofResult(size_t k) const { return k < results.size() ? results[k] : Lifetime::Changes; }
};

}  // namespace tsfuser
