#pragma once

#include <torch/csrc/jit/api/module.h>

namespace tsfuser {

// A module with the same attributes, whose types and methods are its own. Unlike in Module::clone, a submodule that
// stands in several places stays one object, and a method that is passed a submodule takes the clone's. It has no
// forward hooks.
torch::jit::Module cloneModule(const torch::jit::Module& original);

// Whether it or any module inside it has forward hooks.
bool hasHooks(const torch::jit::Module& module);
void copyHooks(const torch::jit::Module& original, const torch::jit::Module& clone);

}  // namespace tsfuser
