#pragma once

#include <torch/csrc/jit/api/module.h>

namespace tsfuser {

// A copy that shares the original's parameters and buffers, and whose methods are carved into groups at once. Each
// group is one autograd node, with fused derivatives of any order. The copy can be saved, and is loaded wherever this
// library is.
torch::jit::Module optimize(const torch::jit::Module& module);
torch::jit::StrongFunctionPtr optimize(const torch::jit::Function& function);

// A copy that is not carved, with executors of its own that have not yet run.
torch::jit::Module freshCopy(const torch::jit::Module& module);
torch::jit::StrongFunctionPtr freshCopy(const torch::jit::Function& function);

}  // namespace tsfuser
