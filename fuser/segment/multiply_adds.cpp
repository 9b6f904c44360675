#include "fuser/segment/multiply_adds.h"

#include <algorithm>

namespace tsfuser::segment {
namespace {

bool isElementwise(const Expr& expr, std::initializer_list<Op> ops) {
  return expr.kind == ExprKind::Elementwise && std::count(ops.begin(), ops.end(), expr.op) != 0;
}

// Whether the result can be the very value of an operand, but for its sign. A sum is, where the other terms are 0.
bool passesValuesOn(const Expr& expr) {
  return expr.kind != ExprKind::Elementwise ||
         isElementwise(expr, {Op::Copy, Op::Cast, Op::Detach, Op::Where, Op::Add, Op::Sub, Op::Neg, Op::Abs,
                              Op::CopySign, Op::Max, Op::Min, Op::ClampMin, Op::ClampMax, Op::Relu});
}

}  // namespace

std::unordered_set<const TensorView*> findContractedProducts(const Fusion& fusion) {
  const std::unordered_set<const TensorView*> outputs(fusion.outputs().begin(), fusion.outputs().end());
  std::unordered_set<const TensorView*> holding_products;
  const auto holdsProduct = [&](const TensorView* tensor) { return holding_products.count(tensor) != 0; };
  std::unordered_set<const TensorView*> contracted;
  for (const TensorView* tensor : fusion.liveTensors()) {
    const Expr* expr = tensor->definition();
    if (expr == nullptr || !isFloating(tensor->dtype())) {
      continue;
    }
    const Tensors& operands = expr->operands;
    if (isElementwise(*expr, {Op::Mul, Op::WholePow, Op::Pow, Op::Fma}) ||
        (passesValuesOn(*expr) && std::any_of(operands.begin(), operands.end(), holdsProduct))) {
      holding_products.insert(tensor);
    }
    for (size_t k = 0; k < 2 && isElementwise(*expr, {Op::Add, Op::Sub}); ++k) {
      const TensorView* term = operands[k];
      if (term->definition() != nullptr && isElementwise(*term->definition(), {Op::Mul}) && term->uses().size() == 1 &&
          outputs.count(term) == 0 && !holdsProduct(operands[1 - k])) {
        contracted.insert(term);
      }
    }
  }
  return contracted;
}

}  // namespace tsfuser::segment
