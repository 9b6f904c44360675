#pragma once

#include <memory>

#include "fuser/autodiff/derivative.h"
#include "fuser/autodiff/saving.h"

namespace tsfuser {

// One autograd node of a forward Fusion. It serves one or more branches, which are sets of outputs that can be
// differentiated on their own (see branches.h). Its tensors belong to forward, and are of use only while that lives.
struct NodePlan {
  struct Seeded {
    TensorView* output = nullptr;
    int branch = 0;
  };
  struct Saved {
    TensorView* holder = nullptr;  // an input or output
    std::vector<int> branches;     // those that read it
    bool passes_gradients = false;
  };

  // The lists that `derivative` numbers.
  std::vector<Seeded> seeded;
  Tensors sources;
  std::vector<Saved> saved;

  int branch_count = 0;
  std::unique_ptr<Derivative> derivative;
};

// Makes a tensor of forward one more output, and returns that output.
using StoreFunction = std::function<TensorView*(TensorView*)>;

// Plans the backward pass of `outputs`, which need gradients for some of the inputs in `sources`.
//
// Branches that reach the same sources share a node, so that their gradients come from the same kernels. Others get
// nodes of their own, so that autograd never visits an input for the sake of an output that was not used.
//
// What backward needs and no input or output holds is given to `store`. If gradients pass such a tensor, it is seeded
// like any other output: that is how a derivative of backward finds its way through it.
std::vector<NodePlan> planBackward(Fusion& forward, const Tensors& outputs, const Tensors& sources,
                                   const TensorLifetimes& lifetimes, const StoreFunction& store);

}  // namespace tsfuser
