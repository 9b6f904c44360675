#pragma once

#include "fuser/autodiff/gradients.h"

namespace tsfuser {

// Builds the backward pass of some tensors of a forward Fusion, as often as it is asked to: once for each combination
// of seeds that are present and gradients that are wanted. A seed is the gradient that arrives for one of the tensors.
class Derivative {
 public:
  // Gradients flow from `seeded` to `sources`, which are inputs. Backward is given the tensors in `saved`, and computes
  // all else that it needs from those. It keeps a copy of them all, so `forward` may change or end afterwards.
  Derivative(const Fusion& forward, const Tensors& seeded, const Tensors& sources, const Tensors& saved);

  // The symbols of `forward` that backward needs the values of. They are of use only while `forward` lives.
  const Indices& symbols() const { return symbols_; }

  // Gives the tensor of the backward Fusion that stands for one seed or saved tensor. That is null for a seed that is
  // absent, and may be null for a saved tensor that only absent seeds would need.
  using Supply = std::function<TensorView*(size_t number, const Indices& sizes)>;
  struct Arguments {
    Indices symbols;
    Supply saved;
    Supply seeds;
    std::vector<bool> wanted;  // for each source
  };

  // Adds to `backward` the gradient of each source, in its compute type. Null if it is not wanted or no seed reaches
  // it.
  Tensors build(Fusion& backward, const Arguments& arguments) const;

 private:
  Indices symbols_;
  // These lists are of tensors of `copy_`.
  Fusion copy_;
  Tensors leaves_;
  Tensors seeded_;
  Tensors sources_;
  Tensors saved_;
};

}  // namespace tsfuser
