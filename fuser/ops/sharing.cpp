#include "fuser/ops/sharing.h"

#include <algorithm>

namespace tsfuser {
namespace {

// Two computations that are the same for longer than this are taken to differ.
constexpr int kMostComparedPairs = 64;

bool isSameMap(const IndexMap& a, const IndexMap& b) {
  const auto corresponds = [](const Index& x, const Index& y) {
    return x == y || (!x.isConstant() && !y.isConstant());
  };
  if (!std::equal(a.parameters().begin(), a.parameters().end(), b.parameters().begin(), b.parameters().end(),
                  corresponds)) {
    return false;
  }
  const Mapped renamed = b(a.parameters());
  return renamed.coordinates == a.result().coordinates && renamed.predicate == a.result().predicate;
}

// Whether the two give the same, if their operands are the same.
bool isSameOp(const Expr& a, const Expr& b) {
  if (a.kind != b.kind) {
    return false;
  }
  switch (a.kind) {
    case ExprKind::Constant:
      return isSameNumber(a.number, b.number);
    case ExprKind::Elementwise:
      return a.op == b.op && a.approximate == b.approximate && a.deferred_rounding == b.deferred_rounding;
    case ExprKind::Broadcast:
      return a.new_axes == b.new_axes;
    case ExprKind::Iota:
    case ExprKind::Read:
      return isSameMap(a.map, b.map);
    default:
      return false;
  }
}

bool isSameValue(const TensorView* a, const TensorView* b, int& budget) {
  if (a == b) {
    return true;
  }
  const Expr* first = a->definition();
  const Expr* second = b->definition();
  --budget;
  return budget >= 0 && first != nullptr && second != nullptr && a->dtype() == b->dtype() && a->sizes() == b->sizes() &&
         isSameOp(*first, *second) &&
         std::equal(first->operands.begin(), first->operands.end(), second->operands.begin(), second->operands.end(),
                    [&](const TensorView* x, const TensorView* y) { return isSameValue(x, y, budget); });
}

}  // namespace

bool isSameValue(const TensorView* a, const TensorView* b) {
  int budget = kMostComparedPairs;
  return isSameValue(a, b, budget);
}

TensorView* sharedOperand(TensorView* value) {
  Fusion& fusion = *value->fusion();
  for (size_t k = 0; k < fusion.exprCount(); ++k) {
    if (const Expr& expr = *fusion.expr(k); expr.kind == ExprKind::Library) {
      for (TensorView* operand : expr.operands) {
        if (isSameValue(operand, value)) {
          return operand;
        }
      }
    }
  }
  return value;
}

}  // namespace tsfuser
