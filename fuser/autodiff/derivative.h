#pragma once

#include "fuser/autodiff/gradients.h"

namespace tsfuser {

// The backward pass of a Fusion: what forward must keep for it, and how to build it from that.
//
// Backward computes elementwise work and short reductions again, so forward keeps only inputs and the results of long
// reductions and of accumulations. A kept result that gradients pass is one more output of forward, with a seed of its
// own: that is how a derivative of backward finds its way through it.
class Derivative {
 public:
  // `outputs` are tensors of `forward` that need gradients, and `sources` the inputs that they may need them for.
  // `forward` may change or end afterwards.
  Derivative(const Fusion& forward, const Tensors& outputs, const Tensors& sources);

  // These name tensors of `forward`, and are of use only while it lives.
  struct Needs {
    Tensors sources;  // those that a gradient reaches
    Tensors inputs;   // those that backward reads
    Tensors results;  // computed tensors that backward reads; those that gradients pass come first
    size_t differentiable_results = 0;
    Indices symbols;
    bool accumulates = false;
  };
  const Needs& needs() const { return needs_; }

  // Gives what stands for one kept tensor or seed in the backward Fusion, or null for a seed that is absent.
  using Supply = std::function<TensorView*(size_t number, const Indices& sizes)>;
  struct Arguments {
    Indices symbols;
    Supply inputs;
    Supply results;
    Supply seeds;              // for the outputs, and then for the differentiable results
    std::vector<bool> wanted;  // for each source
  };

  // Adds to `backward` the gradient of each source, in its compute type. Null if it is not wanted or no seed reaches
  // it.
  Tensors build(Fusion& backward, const Arguments& arguments) const;

 private:
  Needs needs_;
  // A copy of what the outputs need, and the same lists over that.
  Fusion copy_;
  Tensors leaves_;
  Tensors seeded_;
  Tensors sources_;
  Tensors inputs_;
  Tensors results_;
};

}  // namespace tsfuser
