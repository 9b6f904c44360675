#pragma once

#include <torch/csrc/jit/api/module.h>

#include <functional>

namespace tsfuser {

// Changes the clone's copy of the graph of `function`, which is a method or a hook of the original.
using GraphEdit = std::function<void(const torch::jit::Function& function, std::shared_ptr<torch::jit::Graph>& graph)>;

// A module that shares the parameters and buffers of `original`, and has its own attributes, types, methods and hooks.
// What is one object in several places of the original is one object in the clone too.
//
// Module::clone does not serve: it drops hooks, duplicates a shared submodule, and adds the new code to the original's
// compilation unit, which in Python is never freed.
torch::jit::Module cloneModule(const torch::jit::Module& original, const GraphEdit& edit);

}  // namespace tsfuser
