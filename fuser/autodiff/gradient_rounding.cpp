#include "fuser/autodiff/gradient_rounding.h"

#include <algorithm>

#include "fuser/ops/primitives.h"

namespace tsfuser {
namespace {

bool applies(const Expr* expr, Op op) {
  return expr != nullptr && expr->kind == ExprKind::Elementwise && expr->op == op;
}

bool isNarrowed(const TensorView& tensor) {
  return is16BitFloat(tensor.dtype()) && applies(tensor.definition(), Op::Cast);
}

TensorView* rounded(TensorView* value, DataType dtype) {
  return cast(cast(value, dtype), value->dtype());
}

}  // namespace

TensorView* roundedAtBranch(TensorView* gradient, const TensorView& tensor) {
  const auto widens = [](const Expr* use) { return applies(use, Op::Cast); };
  const auto& uses = tensor.uses();
  const bool branches = std::any_of(uses.begin(), uses.end(), widens) && !std::all_of(uses.begin(), uses.end(), widens);
  return isNarrowed(tensor) && branches ? rounded(gradient, tensor.dtype()) : gradient;
}

TensorView* keepingRounded(TensorView* local, const TensorView* gradient) {
  const Expr* choice = local->definition();
  const Expr* widening = gradient->definition();
  if (!applies(choice, Op::Where) || !applies(widening, Op::Cast) || !isNarrowed(*widening->operands[0])) {
    return local;
  }
  const auto fits = [&](const TensorView* x) {
    const Expr* expr = x->definition();
    return x == gradient || (expr != nullptr && expr->kind == ExprKind::Constant && expr->number == Number(0.0));
  };
  return fits(choice->operands[1]) && fits(choice->operands[2]) ? rounded(local, widening->operands[0]->dtype())
                                                                : local;
}

}  // namespace tsfuser
