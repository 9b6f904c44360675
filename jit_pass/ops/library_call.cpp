#include "jit_pass/ops/library_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "fuser/ops/library.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/library_function.h"

namespace tsfuser {
namespace {

// An ATen op with all its arguments but the tensors.
class BoundOp final : public AtenFunction {
 public:
  BoundOp(const c10::FunctionSchema& schema, std::vector<c10::IValue> arguments, std::vector<size_t> tensor_positions)
      : AtenFunction(schema.name().substr(schema.name().rfind(':') + 1)),
        op_(c10::Dispatcher::singleton().findSchemaOrThrow(schema.name().c_str(), schema.overload_name().c_str())),
        arguments_(std::move(arguments)),
        tensor_positions_(std::move(tensor_positions)) {}

  std::vector<at::Tensor> run(c10::ArrayRef<at::Tensor> operands) const override {
    std::vector<c10::IValue> stack = arguments_;
    for (size_t k = 0; k < operands.size(); ++k) {
      stack[tensor_positions_[k]] = operands[k];
    }
    op_.callBoxed(stack);
    std::vector<at::Tensor> results;
    results.reserve(stack.size());
    for (c10::IValue& result : stack) {
      results.push_back(std::move(result).toTensor());
    }
    return results;
  }

 private:
  c10::OperatorHandle op_;
  std::vector<c10::IValue> arguments_;
  std::vector<size_t> tensor_positions_;
};

// Zeros with the sizes and the strides of `tensor` at the call at hand.
at::Tensor zerosLike(const Operand& tensor, c10::Device device) {
  const std::vector<int64_t> sizes = hintsOf(tensor.sizes());
  const std::vector<int64_t> strides = hintsOf(tensor.strides());
  int64_t span = 1;
  for (size_t k = 0; k < sizes.size(); ++k) {
    span += (sizes[k] - 1) * strides[k];
  }
  return at::zeros({span}, at::TensorOptions(device).dtype(tensor.dtype())).as_strided(sizes, strides);
}

}  // namespace

std::vector<int64_t> hintsOf(const Indices& values) {
  std::vector<int64_t> hints;
  std::transform(values.begin(), values.end(), std::back_inserter(hints), std::mem_fn(&Index::hint));
  return hints;
}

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

void giveAtenCall(Call& call, const ResultSizes& sizes) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  auto step = std::make_shared<LibraryCall>();
  std::vector<c10::IValue> arguments(call.size());
  std::vector<size_t> positions;
  Tensors operands;
  std::vector<at::Tensor> zeros;
  for (size_t k = 0; k < call.size(); ++k) {
    if (!call.argument(k).isTensor() || call.isNone(k)) {
      arguments[k] = call.pinned(k);
      continue;
    }
    const Operand tensor = libraryOperand(call, k);
    positions.push_back(k);
    operands.push_back(storedValue(tensor));
    zeros.push_back(zerosLike(tensor, call.deviceOf(tensor)));
    // The library gets what it would in eager, since its choice of a kernel and of the result's layout depends on that.
    const bool is_dense = tensor.offset() == 0 && zeros.back().is_non_overlapping_and_dense();
    step->operands.push_back({is_dense ? OperandLayouts::Dense : OperandLayouts::Strided,
                              orderOf(zeros.back().sizes(), zeros.back().strides())});
  }
  TSFUSER_SUPPORT(!call.tracksGradientsOf(operands), "only PyTorch has its gradient");
  step->function = std::make_shared<BoundOp>(*call.op().schema, std::move(arguments), std::move(positions));

  const std::vector<at::Tensor> examples = runLibraryFunction(*step->function, zeros);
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
  for (size_t k = 0; k < values.size(); ++k) {
    call.give(Operand::fresh(values[k], examples[k].scalar_type(), libraryResultStrides(*values[k])));
  }
}

}  // namespace tsfuser
