#pragma once

// Rewrites that let more of a graph fuse. Each keeps what the graph computes.

#include "jit_pass/carve/options.h"
#include "jit_pass/carve/placement.h"

namespace tsfuser {

// A trace holds the number in `x * 2` as a tensor constant. As a number it is a literal of the kernel, and no input.
void unwrapTracedNumbers(torch::jit::Graph& graph);

// cuDNN leaves the bias to a kernel of its own. Where fusible work follows a convolution, the bias becomes an add.
void peelConvolutionBias(torch::jit::Graph& graph, const Placement& placement);

// A list of tensors cannot enter a group. So these make a new list of the same tensors, which enter one by one: for a
// list that freezing has made a constant, and for a module's list of parameters that an op takes.
void rebuildConstantLists(torch::jit::Graph& graph);
void rebuildParameterLists(torch::jit::Graph& graph, const Placement& placement);

// Nor can such a list leave a group. So one that is only read is built just before each use, or taken
// apart as soon as it is made. The nodes in `kept` stay as they are.
void shortenListLifetimes(torch::jit::Graph& graph, const NodeSet& kept);

// Autograd must see a write to an input of a group, which keeps that write out of the group. So an elementwise op that
// writes to a fresh input which nothing else uses is given a copy of it, inside the group. That moves no more bytes.
void writeToCopies(std::vector<torch::jit::Node*>& group);

}  // namespace tsfuser
