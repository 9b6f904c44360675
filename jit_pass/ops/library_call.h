#pragma once

// What the rows of library ops share.

#include "fuser/ir/library_call.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/ops/bound_op.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {

// The axes from the outermost in memory to the innermost. A broadcast is outermost, and an axis of size 1 is inside a
// longer one with the same stride.
std::vector<int> orderOf(c10::IntArrayRef sizes, c10::IntArrayRef strides);

// Argument `k` as an operand of a library step. Throws Unsupported for a tensor that PyTorch should handle itself.
Operand libraryOperand(const Call& call, size_t k);
// Its value, in its own dtype.
TensorView* storedValue(const Operand& tensor);

// Zeros with the sizes and the strides of `tensor` at the call at hand.
at::Tensor zerosLike(const Operand& tensor, c10::Device device);
// The layouts in which a library gets what it would in eager, given what zerosLike gave. Its choice of a kernel and of
// the result's layout depends on that. It takes those that are `like_dense` just as it takes a dense operand.
LibraryCall::Operand layoutAsInEager(const Operand& tensor, const at::Tensor& zeros,
                                     OperandLayouts like_dense = OperandLayouts::Dense);
// The arguments that are not tensors. They are pinned.
NamedValues pinnedArguments(const Call& call);

// How a step is differentiated: by functions like LibraryFunction's `passesGradient` and `gradients`.
struct GradientRule {
  using Wanted = std::vector<bool>;

  std::function<bool(size_t result, size_t operand)> passes;
  std::function<Tensors(const Expr&, TensorView* gradient, const Wanted&)> apply;
};

using RunFunction = std::function<std::vector<at::Tensor>(c10::ArrayRef<at::Tensor>)>;
// Autocast does not see a function that computes the gradient of another, `differentiated`.
std::shared_ptr<const LibraryFunction> makeLibraryFunction(std::string name, RunFunction run, GradientRule rule = {},
                                                           std::shared_ptr<const LibraryFunction> differentiated = {});

// Ends the group at an op whose gradient is needed, unless the op is `able` to give it as a step.
void leaveGradientToPyTorchUnless(bool able, const char* reason);

// The sizes of one result for all calls, from those that it has at the call at hand.
using ResultSizes = std::function<Indices(c10::IntArrayRef present)>;

// What a step is where its gradient is needed.
struct Differentiable {
  GradientRule rule;
  // An op to call in place of the row's own. It takes the same arguments, and gives more results for the rule.
  const char* op = nullptr;
};
using MakeDifferentiable = std::function<Differentiable(const Call&)>;

// Builds a library step that calls the op's own ATen function with the same arguments. Those that are not tensors are
// pinned. The op is run once on zeros, which shows whether eager raises, and the dtypes and layouts of its results.
// If its gradient is needed and there is no `differentiable`, the op ends the group.
void giveAtenCall(Call& call, const ResultSizes& sizes, const MakeDifferentiable& differentiable = nullptr,
                  OperandLayouts like_dense = OperandLayouts::Dense);

// The matmul family and whole layers, which addLibraryRows adds with the other library ops.
void addProductRows(OpRows& rows);
void addEinsumRows(OpRows& rows);
void addTransformerRows(OpRows& rows);
void addRecurrentRows(OpRows& rows);

}  // namespace tsfuser
