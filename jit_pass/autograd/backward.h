#pragma once

#include "fuser/autodiff/backward_plan.h"
#include "jit_pass/autograd/differentiable_program.h"
#include "jit_pass/autograd/wiring.h"

namespace tsfuser {

// The backward pass of one autograd node of one variant of a DifferentiableProgram. All calls of the variant share it.
class Backward {
 public:
  // Has `forward` report, at each call, the integers that backward needs.
  Backward(Definition& forward, NodePlan plan);

  const Wiring& wiring() const { return wiring_; }

  // Takes, in this order: the integers; the parameters' bits, as ints; each saved tensor, or None if no seed that is
  // present needs it; a tensor or None for each seed; and for each edge, True if it is wanted and None if not. Gives a
  // tensor for each edge, which is undefined where there is no gradient.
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
  // One of the values that the derivative has saved.
  struct Saved {
    size_t argument = 0;                     // of `run`
    std::optional<DataType> parameter_type;  // unless it is a tensor
  };
  struct Source {
    DataType dtype = DataType::Float;
    std::vector<int> order;  // of its axes in memory
  };

  size_t firstSeed() const { return wiring_.integer_count + wiring_.parameters.size() + wiring_.saved.size(); }
  Lifetimes ownLifetimes() const;
  // Adds the gradient of each edge to `fusion`; null where there is none.
  Tensors addGradients(Fusion& fusion, c10::ArrayRef<c10::IValue> arguments, const Intake& intake) const;
  void define(Definition& backward) const;
  bool runFused(c10::ArrayRef<c10::IValue> arguments, c10::SmallVectorImpl<c10::IValue>& results);
  std::vector<at::Tensor> runUnfused(c10::ArrayRef<c10::IValue> arguments) const;

  Wiring wiring_;
  std::unique_ptr<const Derivative> derivative_;
  std::vector<Saved> saved_;
  std::vector<Source> sources_;
  std::vector<int64_t> lowest_;  // of each symbol
  c10::Device device_;
  DifferentiableProgram program_;
};

}  // namespace tsfuser
