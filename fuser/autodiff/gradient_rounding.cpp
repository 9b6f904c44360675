#include "fuser/autodiff/gradient_rounding.h"

#include <algorithm>

#include "fuser/ops/rounding.h"

namespace tsfuser {
namespace {

bool isNarrowed(const TensorView& tensor) {
  return is16BitFloat(tensor.dtype()) && tensor.isMadeBy(Op::Cast);
}

}  // namespace

TensorView* roundedAtBranch(TensorView* gradient, const TensorView& tensor) {
  const auto widens = [](const Expr* use) { return use->applies(Op::Cast); };
  const auto& uses = tensor.uses();
  const bool branches = std::any_of(uses.begin(), uses.end(), widens) && !std::all_of(uses.begin(), uses.end(), widens);
  return isNarrowed(tensor) && branches ? rounded(gradient, tensor.dtype()) : gradient;
}

TensorView* keepingRounded(TensorView* local, const TensorView* gradient) {
  if (!local->isMadeBy(Op::Where) || !gradient->isMadeBy(Op::Cast) || !isNarrowed(*gradient->operand())) {
    return local;
  }
  const auto fits = [&](const TensorView* x) {
    return x == gradient || (x->isMadeBy(ExprKind::Constant) && x->definition()->number == Number(0.0));
  };
  return fits(local->operand(1)) && fits(local->operand(2)) ? rounded(local, gradient->operand()->dtype()) : local;
}

}  // namespace tsfuser
