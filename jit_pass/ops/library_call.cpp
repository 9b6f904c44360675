#include "jit_pass/ops/library_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "fuser/ops/library.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/library_function.h"

namespace tsfuser {
namespace {

class StepFunction final : public AtenFunction {
 public:
  StepFunction(std::string name, RunFunction run, GradientRule rule,
               std::shared_ptr<const LibraryFunction> differentiated)
      : AtenFunction(std::move(name), std::move(differentiated)), run_(std::move(run)), rule_(std::move(rule)) {}

  std::vector<at::Tensor> run(c10::ArrayRef<at::Tensor> operands) const override {
    const c10::impl::ExcludeDispatchKeyGuard hidden(differentiated() != nullptr ? c10::autocast_dispatch_keyset
                                                                                : c10::DispatchKeySet());
    return run_(operands);
  }

  bool passesGradient(size_t result, size_t operand) const override {
    return rule_.passes && rule_.passes(result, operand);
  }

  Tensors gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& wanted) const override {
    return rule_.apply(expr, gradient, wanted);
  }

 private:
  RunFunction run_;
  GradientRule rule_;
};

bool isOperand(const Call& call, size_t k) {
  return call.argument(k).isTensor() && !call.isNone(k);
}

}  // namespace

std::vector<int> orderOf(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int k) { return std::pair(strides[k] == 0 ? kUnbounded : strides[k], sizes[k]); };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return rank(a) > rank(b); });
  return order;
}

Operand libraryOperand(const Call& call, size_t k) {
  Operand tensor = call.tensor(k);
  TSFUSER_SUPPORT(!tensor.isEmpty(), "argument {} is empty", k);
  // The written argument would have to be copied whole for the library, where PyTorch reads it in place.
  TSFUSER_SUPPORT(!tensor.storage()->argument() || tensor.storage()->versionBumps() == 0,
                  "argument {} is an input of the group that has been written", k);
  return tensor;
}

TensorView* storedValue(const Operand& tensor) {
  return asStored(tensor.value(), toDataType(tensor.dtype()));
}

at::Tensor zerosLike(const Operand& tensor, c10::Device device) {
  const std::vector<int64_t> sizes = hintsOf(tensor.sizes());
  const std::vector<int64_t> strides = hintsOf(tensor.strides());
  int64_t span = 1;
  for (size_t k = 0; k < sizes.size(); ++k) {
    span += (sizes[k] - 1) * strides[k];
  }
  return at::zeros({span}, at::TensorOptions(device).dtype(tensor.dtype())).as_strided(sizes, strides);
}

LibraryCall::Operand layoutAsInEager(const Operand& tensor, const at::Tensor& zeros, OperandLayouts like_dense) {
  const bool is_dense = tensor.offset() == 0 && zeros.is_non_overlapping_and_dense();
  return {is_dense ? like_dense : OperandLayouts::Strided, orderOf(zeros.sizes(), zeros.strides())};
}

NamedValues pinnedArguments(const Call& call) {
  NamedValues values;
  for (size_t k = 0; k < call.size(); ++k) {
    if (!isOperand(call, k)) {
      values.emplace(call.op().schema->arguments()[k].name(), call.pinned(k));
    }
  }
  return values;
}

std::shared_ptr<const LibraryFunction> makeLibraryFunction(std::string name, RunFunction run, GradientRule rule,
                                                           std::shared_ptr<const LibraryFunction> differentiated) {
  name.erase(0, name.rfind(':') + 1);
  return std::make_shared<StepFunction>(std::move(name), std::move(run), std::move(rule), std::move(differentiated));
}

void leaveGradientToPyTorchUnless(bool able, const char* reason) {
  if (!able) {
    throw EndsGroup(fmt::format("its gradient is left to PyTorch, as {}", reason));
  }
}

void giveAtenCall(Call& call, const ResultSizes& sizes, const MakeDifferentiable& differentiable,
                  OperandLayouts like_dense) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::FunctionSchema& schema = *call.op().schema;
  auto step = std::make_shared<LibraryCall>();
  std::vector<std::string> names;
  Tensors operands;
  std::vector<at::Tensor> zeros;
  for (size_t k = 0; k < call.size(); ++k) {
    if (isOperand(call, k)) {
      const Operand tensor = libraryOperand(call, k);
      names.push_back(schema.arguments()[k].name());
      operands.push_back(storedValue(tensor));
      zeros.push_back(zerosLike(tensor, call.deviceOf(tensor)));
      step->operands.push_back(layoutAsInEager(tensor, zeros.back(), like_dense));
    }
  }
  const bool needs_gradient = call.tracksGradientsOf(operands);
  leaveGradientToPyTorchUnless(!needs_gradient || differentiable, "tsfuser has no rule for it");
  auto [rule, substitute] = needs_gradient ? differentiable(call) : Differentiable();
  const c10::OperatorName op = substitute != nullptr ? c10::OperatorName(substitute, "") : schema.operator_name();
  step->function = makeLibraryFunction(op.name, BoundOp(op, pinnedArguments(call), names), std::move(rule));

  const std::vector<at::Tensor> examples = runLibraryFunction(*step->function, zeros);
  const auto keeps_type = [&](const at::Tensor& operand) { return operand.dtype() == examples[0].dtype(); };
  leaveGradientToPyTorchUnless(!needs_gradient || std::all_of(zeros.begin(), zeros.end(), keeps_type),
                               "it converts an operand");
  std::vector<LibraryResult> results;
  for (const at::Tensor& example : examples) {
    TSFUSER_SUPPORT(example.defined() && example.numel() > 0, "a result is empty");
    LibraryResult& result =
        results.emplace_back(LibraryResult{toDataType(example.scalar_type()), sizes(example.sizes())});
    TSFUSER_SUPPORT(example.sizes() == c10::IntArrayRef(hintsOf(result.sizes)), "the sizes of a result are not known");
    std::transform(result.sizes.begin(), result.sizes.end(), result.sizes.begin(), settleSize);
    step->result_orders.push_back(orderOf(example.sizes(), example.strides()));
  }
  const Tensors values = callLibrary(step, operands, results);
  for (size_t k = 0; k < schema.returns().size(); ++k) {
    call.give(Operand::fresh(values[k], examples[k].scalar_type(), libraryResultStrides(*values[k])));
  }
}

}  // namespace tsfuser
