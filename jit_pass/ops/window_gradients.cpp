// The gradients of pooling and padding. Once the places of any maxima are known, each of these ops is linear, and its
// backward op is its transpose. So each of the two is the gradient of the other, to any order.

#include <ATen/ops/empty.h>

#include "fuser/ops/library.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

// Both functions take the places of the maxima, if there are any, as their last operand.
struct LinearMap {
  std::string backward_name;
  RunFunction backward;  // of a gradient, and a tensor that gives only the sizes of the result
  RunFunction again;     // the op itself
  // These two are set once the forward step is known.
  std::vector<int> order;
  std::shared_ptr<const LibraryFunction> forward;
};

bool joinsTheFirsts(size_t result, size_t operand) {
  return result == 0 && operand == 0;
}

// The map applied to `x`, or its transpose.
TensorView* step(const LinearMap& map, bool is_transposed, TensorView* x, const Indices& sizes, TensorView* places) {
  const auto apply = [=, has_places = places != nullptr](const Expr& expr, TensorView* gradient, const auto&) {
    return Tensors{step(map, !is_transposed, asStored(gradient, expr.output->dtype()), expr.operands[0]->sizes(),
                        has_places ? expr.operands.back() : nullptr)};
  };
  const LibraryCall::Operand dense{OperandLayouts::Dense, map.order};
  LibraryCall call{makeLibraryFunction(is_transposed ? map.backward_name : map.forward->name(),
                                       is_transposed ? map.backward : map.again, {joinsTheFirsts, apply}, map.forward),
                   {dense},
                   {map.order}};
  Tensors operands{x};
  if (is_transposed) {
    operands.push_back(expand(constant(false, DataType::Bool), sizes));
    call.operands.push_back({OperandLayouts::Strided, map.order});
  }
  if (places != nullptr) {
    operands.push_back(places);
    call.operands.push_back(dense);
  }
  return callLibrary(std::make_shared<LibraryCall>(std::move(call)), operands, {{x->dtype(), sizes}})[0];
}

// A backward op reads only the sizes and the layout of forward's operand, so that need not be saved. Some of these ops
// trust all their operands to have one memory format.
RunFunction withoutOperand(BoundOp backward) {
  return [backward = std::move(backward)](c10::ArrayRef<at::Tensor> given) {
    std::vector<at::Tensor> operands = given.vec();
    const c10::MemoryFormat wanted = given[0].suggest_memory_format();
    operands[1] = at::empty(given[1].sizes(), given[0].options(), wanted);
    const c10::MemoryFormat format = operands[1].suggest_memory_format();
    for (at::Tensor& operand : operands) {
      operand = operand.contiguous(format);
    }
    return backward(operands);
  };
}

GradientRule ruleOf(const LinearMap& given) {
  const auto apply = [given](const Expr& expr, TensorView* gradient, const auto&) {
    LinearMap map = given;
    map.order = expr.call->result_orders[0];
    map.forward = expr.call->function;
    const Tensors results = resultsOfStep(expr);
    return Tensors{step(map, /*is_transposed=*/true, asStored(gradient, expr.output->dtype()),
                        expr.operands[0]->sizes(), results.size() > 1 ? results[1] : nullptr)};
  };
  return {joinsTheFirsts, apply};
}

std::vector<at::Tensor> pickMaxima(c10::ArrayRef<at::Tensor> operands) {
  return {operands[0].flatten(-2).gather(-1, operands[1].flatten(-2)).view(operands[1].sizes())};
}

}  // namespace

MakeDifferentiable linearWith(const char* backward) {
  return [=](const Call& call) {
    const NamedValues arguments = pinnedArguments(call);
    const BoundOp transposed({backward, ""}, arguments, {"grad_output", "self"});
    const BoundOp again(call.op().schema->operator_name(), arguments, {"self"});
    return Differentiable{ruleOf({backward, withoutOperand(transposed), again, {}, nullptr})};
  };
}

MakeDifferentiable maximumWith(const char* forward, const char* backward) {
  return [=](const Call& call) {
    const BoundOp transposed({backward, ""}, pinnedArguments(call), {"grad_output", "self", "indices"});
    return Differentiable{ruleOf({backward, withoutOperand(transposed), pickMaxima, {}, nullptr}), forward};
  };
}

}  // namespace tsfuser
