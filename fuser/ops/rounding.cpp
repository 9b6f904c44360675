#include "fuser/ops/rounding.h"

#include <algorithm>
#include <unordered_set>

#include "fuser/ops/primitives.h"

namespace tsfuser {
namespace {

// Whether each element of the result is an element of an operand.
bool onlyMoves(const Expr& expr) {
  if (expr.kind == ExprKind::Elementwise) {
    return expr.op == Op::Copy || expr.op == Op::Detach || expr.op == Op::Where;
  }
  return expr.kind == ExprKind::Read || expr.kind == ExprKind::Broadcast;
}

// Where the value is stored in 16 bits anyway, its other uses widen the stored one, and so can load it.
void round(TensorView* deferred) {
  Fusion& fusion = *deferred->fusion();
  TensorView* exact = deferred->definition()->operands[0];
  const DataType dtype = deferred->definition()->deferred_rounding.value();
  const auto narrowing = std::find_if(deferred->uses().begin(), deferred->uses().end(), [&](const Expr* use) {
    return use->applies(Op::Cast) && use->output->dtype() == dtype;
  });
  Expr widening;
  widening.op = Op::Cast;
  if (narrowing == deferred->uses().end()) {
    widening.operands = {cast(exact, dtype)};
  } else {
    widening.operands = {(*narrowing)->output};
    fusion.replaceOperand(*narrowing, deferred, exact);
  }
  fusion.define(deferred, std::move(widening));
}

void bypass(TensorView* deferred) {
  for (Expr* use : std::vector(deferred->uses())) {
    deferred->fusion()->replaceOperand(use, deferred, deferred->definition()->operands[0]);
  }
}

}  // namespace

TensorView* rounded(TensorView* value, DataType dtype) {
  return cast(cast(value, dtype), value->dtype());
}

TensorView* deferRounding(TensorView* value, DataType dtype) {
  if (!is16BitFloat(dtype)) {
    return value;
  }
  TensorView* deferred = elementwise(Op::Copy, {value}, value->dtype());
  deferred->definition()->deferred_rounding = dtype;
  return deferred;
}

void resolveRoundings(Fusion& fusion) {
  const Tensors live = fusion.liveTensors();
  std::unordered_set<const TensorView*> stored;
  std::unordered_set<const TensorView*> before_shared;  // those that lead to a stored value which has other uses
  std::unordered_set<const TensorView*> used_rounded;
  Tensors needed;
  Tensors unneeded;
  std::vector<std::pair<TensorView*, DataType>> results;  // those that only their rounding uses
  for (auto next = live.rbegin(); next != live.rend(); ++next) {
    TensorView* tensor = *next;
    const Expr* expr = tensor->definition();
    if (expr == nullptr) {
      continue;
    }
    const bool narrows = expr->applies(Op::Cast) && is16BitFloat(tensor->dtype());
    const auto widens = [](const Expr* use) { return use->applies(Op::Cast); };
    const bool is_used = used_rounded.count(tensor) != 0 ||
                         (narrows && std::any_of(tensor->uses().begin(), tensor->uses().end(), widens));
    const bool is_shared = tensor->uses().size() > 1;
    const bool is_before_shared = before_shared.count(tensor) != 0;
    const bool is_stored = stored.count(tensor) != 0 || (is_before_shared && is_shared);
    if (is_before_shared || (is_stored && is_shared)) {
      before_shared.insert(expr->operands.begin(), expr->operands.end());
    }
    if (expr->deferred_rounding) {
      (is_used || is_stored ? needed : unneeded).push_back(tensor);
      if (expr->operands[0]->definition() != nullptr && expr->operands[0]->uses().size() == 1) {
        results.emplace_back(expr->operands[0], *expr->deferred_rounding);
      }
    }
    if (is_used) {
      used_rounded.insert(expr->operands.begin(), expr->operands.end());
    } else if (narrows || (is_stored && onlyMoves(*expr))) {
      stored.insert(expr->operands.begin(), expr->operands.end());
    }
  }
  std::for_each(needed.begin(), needed.end(), round);
  std::for_each(unneeded.rbegin(), unneeded.rend(), bypass);
  for (const auto& [result, dtype] : results) {
    result->definition()->deferred_rounding = dtype;
  }
}

std::optional<DataType> roundedType(const TensorView& value) {
  return value.definition() != nullptr ? value.definition()->deferred_rounding : std::nullopt;
}

void roundForAllUses(TensorView* value, DataType dtype) {
  TensorView* seen = nullptr;
  for (Expr* use : std::vector(value->uses())) {
    if (!use->applies(Op::Cast) || use->output->dtype() != dtype) {
      seen = seen != nullptr ? seen : rounded(value, dtype);
      value->fusion()->replaceOperand(use, value, seen);
    }
  }
}

}  // namespace tsfuser
