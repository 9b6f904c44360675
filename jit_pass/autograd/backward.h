#pragma once

#include "fuser/autodiff/derivative.h"
#include "jit_pass/autograd/differentiable_program.h"
#include "kernel_cache/definition/build_record.h"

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
  // tensor or None for each seed; and for each edge, True if it is wanted and None if not. Gives a tensor for each
  // edge, which is undefined where there is no gradient.
  //
  // The script's own backward needs tensors that forward has not saved. So where kernels cannot take the arguments, or
  // fail to compile or launch, the same derivative is computed by ATen ops.
  std::vector<at::Tensor> run(c10::ArrayRef<c10::IValue> arguments);

 private:
  // How a backward Fusion takes the numbered arguments of `run`.
  struct Intake {
    std::function<Index(size_t argument, int64_t lowest)> symbol;
    std::function<TensorView*(size_t argument, DataType dtype)> scalar;
    std::function<TensorView*(size_t argument, const Indices& sizes)> tensor;
  };

  // Adds the gradient of each edge to `fusion`; null where there is none.
  Tensors addGradients(Fusion& fusion, c10::ArrayRef<c10::IValue> arguments, const Intake& intake) const;
  void define(Definition& backward) const;
  bool runFused(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results);
  std::vector<at::Tensor> runUnfused(c10::ArrayRef<c10::IValue> arguments) const;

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
  c10::Device device_;
  DifferentiableProgram program_;
};

}  // namespace tsfuser
