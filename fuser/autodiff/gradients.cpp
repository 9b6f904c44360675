#include "fuser/autodiff/gradients.h"

#include <algorithm>

#include "fuser/autodiff/rebuilder.h"
#include "fuser/error.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

bool passes(const Expr& expr, size_t k) {
  switch (expr.kind) {
    case ExprKind::Elementwise:
      return passesGradient(expr.op, k);
    case ExprKind::Broadcast:
    case ExprKind::Reduce:
    case ExprKind::Read:
      return k == 0;
    case ExprKind::Accumulate:
      return k < 2;
    default:
      return false;
  }
}

// Sums `gradient` over the axes along which `tensor` was spread to its sizes.
TensorView* sumTo(TensorView* gradient, const TensorView& tensor) {
  const Indices from = gradient->sizes();
  const Indices to = tensor.sizes();
  std::vector<int> axes;
  for (size_t k = 0; k < from.size(); ++k) {
    if (to.empty() || (to[k] == 1 && from[k] != 1)) {
      axes.push_back(static_cast<int>(k));
    }
  }
  if (axes.empty()) {
    return gradient;
  }
  TensorView* sum = reduce(Op::Add, axes, gradient);
  return to.empty() ? sum : restoreAxes(sum, axes).tensor();
}

// Removes axes of size 1. Those that sumTo has just put back are simply left out again.
TensorView* dropAxes(TensorView* tensor, const std::vector<bool>& dropped) {
  const Expr* expr = tensor->definition();
  bool undoes = expr != nullptr && expr->kind == ExprKind::Broadcast;
  std::vector<int> axes;
  std::vector<bool> remaining;
  for (size_t k = 0; k < dropped.size(); ++k) {
    if (dropped[k]) {
      axes.push_back(static_cast<int>(k));
      undoes = undoes && expr->new_axes[k];
    } else if (undoes) {
      remaining.push_back(expr->new_axes[k]);
    }
  }
  if (!undoes) {
    return squeeze(tensor, axes);
  }
  TensorView* operand = expr->operands[0];
  return static_cast<int>(remaining.size()) == operand->rank() ? operand : broadcast(operand, remaining);
}

TensorView* reductionGradient(const Expr& expr, TensorView* gradient) {
  const Term x = expr.operands[0];
  const std::vector<int> axes = reducedAxes(*expr.output);
  const auto spread = [&](TensorView* reduced) { return restoreAxes(reduced, axes); };
  const auto count = [&](const Term& flags) { return spread(reduce(Op::Add, axes, cast(flags, x->dtype()))); };
  if (expr.op == Op::Add) {
    return expand(spread(gradient), x->sizes());
  }
  if (expr.op == Op::Mul) {
    // The product of the other elements. `zeros` is 0, but carries the second derivative where one of them is zero.
    const Term is_zero = eq(x, 0);
    const Term nonzero = where(is_zero, 1, x);
    const Term zero = where(is_zero, x, 0);
    const Term zeros = spread(reduce(Op::Add, axes, zero)) - zero;
    const Term other_zeros = count(is_zero) - is_zero;
    const Term others = spread(reductionOp(Op::Mul, axes, expr.number, nonzero)) / nonzero;
    // A zero beside finite numbers makes their product 0, also where it overflows or this element is not finite.
    const Term is_unbounded = ~isFinite(x);
    const Term vanishes = (other_zeros > 0) & eq(count(is_unbounded), is_unbounded) & ~isFinite(others);
    return spread(gradient) * where(vanishes, 0, others) *
           where(eq(other_zeros, 0), 1, where(eq(other_zeros, 1), zeros, 0));
  }
  // Ties share the gradient, and so do NaNs. The extreme is found anew, since a value that is computed again may round
  // differently from the one that forward saw.
  const Term is_extreme = eq(x, spread(reductionOp(expr.op, axes, expr.number, x))) | isNan(x);
  return spread(gradient) / count(is_extreme) * is_extreme;
}

// What has reached one tensor from its consumers.
struct Contributions {
  // Not yet summed over broadcast axes; one for each shape, so that each shape costs one reduction.
  Tensors dense;
  // Reads that may take an element twice, with their gradients.
  std::vector<std::pair<const Expr*, TensorView*>> scattered;

  void add(TensorView* gradient) {
    const Indices sizes = gradient->sizes();
    const auto alike = std::find_if(dense.begin(), dense.end(), [&](TensorView* t) { return t->sizes() == sizes; });
    if (alike == dense.end()) {
      dense.push_back(gradient);
    } else {
      *alike = tsfuser::add(*alike, gradient);
    }
  }

  // The scatters are chained, so that they share one buffer.
  TensorView* total(const TensorView& tensor) const {
    TensorView* sum = nullptr;
    for (TensorView* gradient : dense) {
      TensorView* term = sumTo(gradient, tensor);
      sum = sum == nullptr ? term : tsfuser::add(sum, term).tensor();
    }
    for (const auto& [expr, gradient] : scattered) {
      sum = accumulate(sum == nullptr ? zeroGradient(&tensor) : sum, gradient, expr->map,
                       {expr->operands.begin() + 1, expr->operands.end()});
    }
    return sum;
  }
};

void contribute(const Expr& expr, size_t k, TensorView* gradient, Contributions& into) {
  const Indices sizes = expr.operands[k]->sizes();
  switch (expr.kind) {
    case ExprKind::Elementwise:
      if (TensorView* local = operandGradient(expr, k, gradient)) {
        into.add(expand(local, gradient->sizes()));
      }
      break;
    case ExprKind::Broadcast:
      into.add(dropAxes(gradient, expr.new_axes));
      break;
    case ExprKind::Reduce:
      into.add(reductionGradient(expr, gradient));
      break;
    case ExprKind::Read:
      if (expr.inverse) {
        into.add(read(gradient, sizes, *expr.inverse, expr.map));
      } else {
        into.scattered.emplace_back(&expr, gradient);
      }
      break;
    default:
      into.add(k == 0 ? gradient
                      : gatherRead(gradient, sizes, expr.map, {expr.operands.begin() + 2, expr.operands.end()}));
  }
}

}  // namespace

TensorSet needingGradients(const Tensors& roots, const Tensors& sources) {
  TensorSet needing(sources.begin(), sources.end());
  for (const TensorView* tensor : dependencyOrder(roots)) {
    const Expr* expr = tensor->definition();
    for (size_t k = 0; expr != nullptr && isFloating(tensor->dtype()) && k < expr->operands.size(); ++k) {
      if (needing.count(expr->operands[k]) != 0 && passes(*expr, k)) {
        needing.insert(tensor);
      }
    }
  }
  return needing;
}

Gradients differentiate(const Tensors& outputs, const Tensors& seeds, const Tensors& sources) {
  Gradients gradients;
  if (outputs.empty()) {
    return gradients;
  }
  const FusionGuard guard(outputs[0]->fusion());
  const TensorSet needing = needingGradients(outputs, sources);
  std::unordered_map<const TensorView*, Contributions> reached;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (seeds[k] != nullptr && needing.count(outputs[k]) != 0) {
      reached[outputs[k]].add(cast(seeds[k], computeType(outputs[k]->dtype())));
    }
  }
  const Tensors order = dependencyOrder(outputs);
  for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) {
    const auto found = reached.find(*tensor);
    if (found == reached.end()) {
      continue;
    }
    TensorView* gradient = gradients[*tensor] = found->second.total(**tensor);
    const Expr* expr = (*tensor)->definition();
    for (size_t k = 0; expr != nullptr && k < expr->operands.size(); ++k) {
      if (needing.count(expr->operands[k]) != 0 && passes(*expr, k)) {
        Contributions& contributions = reached[expr->operands[k]];
        if (gradient != nullptr) {
          contribute(*expr, k, gradient, contributions);
        }
      }
    }
  }
  return gradients;
}

TensorView* zeroGradient(const TensorView* tensor) {
  const FusionGuard guard(tensor->fusion());
  return expand(constant(0.0, computeType(tensor->dtype())), tensor->sizes());
}

}  // namespace tsfuser
