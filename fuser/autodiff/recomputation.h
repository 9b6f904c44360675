#pragma once

#include "fuser/autodiff/gradients.h"

namespace tsfuser {

// For each tensor that forward could save, what that would cost, in the cost model's unit. Every input has an entry.
using SavingCosts = std::unordered_map<const TensorView*, double>;

// Decides which of forward's tensors backward computes again. `gradients` are backward's results, made from `seeds` in
// the same Fusion as forward. Returns the tensors that are not computed again: forward saves those of them that
// backward reaches.
//
// The choice is a minimum cut between forward's inputs and backward, so that saving and recomputing together cost the
// least.
TensorSet chooseNotRecomputed(const Tensors& gradients, const Tensors& seeds, const SavingCosts& saving_costs);

}  // namespace tsfuser
