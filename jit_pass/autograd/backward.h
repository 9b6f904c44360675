#pragma once

#include "fuser/autodiff/derivative.h"
#include "jit_pass/autograd/differentiable_program.h"
#include "kernel_cache/program/recipe.h"

namespace tsfuser {

// The backward pass of one variant of a DifferentiableProgram. All autograd nodes of that variant share it.
class Backward {
 public:
  // Adds to `forward` the outputs and the integers that backward needs. `outputs` number its allocations.
  Backward(Definition& forward, const std::vector<int>& outputs, const Tensors& sources);

  // What a node takes from a call of forward.
  struct Wiring {
    std::vector<int> edges;       // arguments that get gradients
    std::vector<int> seeded;      // allocations that get the node as their history
    std::vector<int> arguments;   // to save
    std::vector<int> results;     // allocations to save
    size_t seeded_results = 0;    // how many of them, from the first, are seeded too
    std::vector<int> parameters;  // inputs of the Fusion whose slots are saved
  };
  const Wiring& wiring() const { return wiring_; }

  // Takes, in this order: the observed integers; the saved slots, as ints; the saved arguments; the saved results; a
  // tensor or None for each seed; and for each edge, True if it is wanted and None if not. Gives a tensor or None for
  // each edge.
  Program& program() { return program_; }

 private:
  void define(Definition& backward) const;

  struct Input {
    bool is_parameter = false;
    size_t number = 0;  // among the parameters, or among the saved arguments
    DataType dtype = DataType::Float;
  };
  struct Source {
    DataType dtype = DataType::Float;
    std::vector<int> order;  // of its axes in memory
  };

  Derivative derivative_;
  Wiring wiring_;
  std::vector<Input> inputs_;
  std::vector<Source> sources_;
  std::vector<int64_t> lowest_;  // of each symbol
  DifferentiableProgram program_;
};

}  // namespace tsfuser
