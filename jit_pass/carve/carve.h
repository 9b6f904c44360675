#pragma once

#include <memory>

#include "jit_pass/carve/options.h"

namespace torch::jit {
struct Graph;
}  // namespace torch::jit

namespace tsfuser {

// Replaces the fusible nodes of `graph`, in every block, with tsfuser::group nodes. The graph computes what it did.
//
// A group's subgraph holds the nodes that fusibleKind takes, prim::Constant, and prim::If nodes made of those and of
// prim::RaiseException, prim::Uninitialized, aten::warn and aten::format. Its inputs and outputs are tensors, numbers,
// bools, devices, strings, lists of numbers, or optionals of these: never lists of tensors. Its types carry no shapes.
void carveGroups(const std::shared_ptr<torch::jit::Graph>& graph, const CarveOptions& options = {});

}  // namespace tsfuser
