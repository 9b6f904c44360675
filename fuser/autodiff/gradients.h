#pragma once

// Reverse-mode differentiation. Gradients are made of the same primitives, so they can be differentiated in turn.

#include <unordered_map>
#include <unordered_set>

#include "fuser/ir/fusion.h"

namespace tsfuser {

using TensorSet = std::unordered_set<const TensorView*>;

// Whether a gradient passes from the result of `expr` to operand `k`, be it zero.
bool passesGradient(const Expr& expr, size_t k);

// `sources`, and those of the tensors that `roots` need from which a gradient passes to one of them.
TensorSet needingGradients(const Tensors& roots, const Tensors& sources);

// A tensor's gradient has its sizes and its compute type. It is null where it is zero everywhere, as past a `floor`,
// and a tensor that no gradient reaches has no entry. Inside a softmax, which has a rule of its own, it leaves out
// what passes from the softmax's result to its operand. That of a view which is no source leaves out the ChannelSums
// that pass through it.
using Gradients = std::unordered_map<const TensorView*, TensorView*>;

// Adds to the Fusion of `outputs` the gradients, given one of `seeds` for each output, of all the tensors between them
// and `sources`. A seed has its output's sizes, or is null. At kinks and ties the conventions are PyTorch's.
Gradients differentiate(const Tensors& outputs, const Tensors& seeds, const Tensors& sources);

// A tensor with no definition, which stands for a gradient that arrives for `output`.
TensorView* seedFor(const TensorView* output);

// Zeros with the sizes and the compute type of `tensor`.
TensorView* zeroGradient(const TensorView* tensor);

}  // namespace tsfuser
