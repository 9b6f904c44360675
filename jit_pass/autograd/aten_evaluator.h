#pragma once

#include <ATen/core/TensorBody.h>

#include <unordered_map>
#include <vector>

#include "fuser/ir/fusion.h"

namespace tsfuser {

using TensorValues = std::unordered_map<const TensorView*, at::Tensor>;

// Computes tensors of an unscheduled Fusion without compiling anything: each primitive becomes a few ATen ops on
// `device`. That is slow, but autograd, tensor subclasses and dispatch modes all see ordinary ops, and random numbers
// have the bits that a kernel would draw.
//
// `inputs` has a value for each tensor without a definition that `outputs` need. Symbols take the values that they have
// for the call at hand. No output may be a Write. The results may be expanded, and may share memory with inputs.
std::vector<at::Tensor> evaluateWithAten(const Tensors& outputs, TensorValues inputs, c10::Device device);

}  // namespace tsfuser
