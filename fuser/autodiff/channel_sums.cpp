#include "fuser/autodiff/channel_sums.h"

#include <algorithm>
#include <numeric>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

const TensorView* lastStoredBehind(const TensorView* tensor) {
  const TensorView* last = nullptr;
  TensorSet seen;
  for (std::vector<const TensorView*> pending{tensor}; !pending.empty();) {
    const TensorView* next = pending.back();
    pending.pop_back();
    if (next->definition() == nullptr || !seen.insert(next).second) {
      continue;
    }
    if (cost::isRecomputable(*next)) {
      pending.insert(pending.end(), next->definition()->operands.begin(), next->definition()->operands.end());
    } else if (last == nullptr || next->id() > last->id()) {
      last = next;
    }
  }
  return last;
}

// `map` for tensors of `sizes`, whose last axis it does not know and leaves alone.
IndexMap withChannels(const IndexMap& map, const Indices& sizes) {
  return mapOver(sizes, [&](const Indices& at) {
    Mapped mapped = map({at.begin(), at.end() - 1});
    mapped.coordinates.push_back(at.back());
    return mapped;
  });
}

// The number of the operand that is not a single number, in a product or a quotient.
size_t scaledOperand(const Expr& expr) {
  return expr.op == Op::Mul && product(extentsOf(*expr.operands[0])) == 1 ? 1 : 0;
}

TensorView* termsForOperand(const Expr& expr, TensorView* terms) {
  if (expr.kind == ExprKind::Elementwise) {
    if (expr.op == Op::Copy) {
      return terms;
    }
    TensorView* scale = expr.operands[1 - scaledOperand(expr)];
    scale = scale->rank() == 0 ? scale : unsqueeze(scale, -1);
    return expr.op == Op::Mul ? mul(terms, scale) : div(terms, scale);
  }
  Indices sizes = expr.operands[0]->sizes();
  sizes.push_back(terms->sizes().back());
  if (!expr.inverse) {
    return reshape(terms, sizes);
  }
  return read(terms, sizes, withChannels(*expr.inverse, sizes), withChannels(expr.map, terms->sizes()));
}

}  // namespace

void ChannelSums::add(TensorView* terms, int axis) {
  std::vector<int> order(terms->rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  merge({unsqueeze(permute(terms, order), axis), lastStoredBehind(terms)});
}

void ChannelSums::merge(const Sum& sum) {
  const auto alike = std::find_if(sums_.begin(), sums_.end(), [&](const Sum& other) {
    return other.stage == sum.stage && other.terms->sizes() == sum.terms->sizes();
  });
  if (alike == sums_.end()) {
    sums_.push_back(sum);
  } else {
    alike->terms = tsfuser::add(alike->terms, sum.terms);
  }
}

TensorView* ChannelSums::total() const {
  TensorView* total = nullptr;
  for (const Sum& sum : sums_) {
    TensorView* one = reduce(Op::Add, {-1}, sum.terms);
    total = total == nullptr ? one : tsfuser::add(total, one).tensor();
  }
  return total;
}

const TensorView* ChannelSums::operandToPassTo(const TensorView& tensor, const TensorSet& needing_gradients) {
  const Expr* expr = tensor.definition();
  if (expr == nullptr) {
    return nullptr;
  }
  const bool scales = expr->kind == ExprKind::Elementwise && (expr->op == Op::Mul || expr->op == Op::Div);
  const size_t k = scales ? scaledOperand(*expr) : 0;
  if (scales) {
    const TensorView* scale = expr->operands[1 - k];
    if (product(extentsOf(*scale)) != 1 || needing_gradients.count(scale) != 0) {
      return nullptr;
    }
  } else if (!expr->isView() || !passesGradient(*expr, 0) || (expr->kind == ExprKind::Read && !expr->inverse)) {
    return nullptr;
  }
  const TensorView* operand = expr->operands[k];
  const bool keeps_elements = expr->kind == ExprKind::Elementwise
                                  ? operand->sizes() == tensor.sizes()
                                  : product(operand->sizes()) == product(tensor.sizes());
  return keeps_elements && needing_gradients.count(operand) != 0 ? operand : nullptr;
}

void ChannelSums::passOn(const TensorView& tensor, ChannelSums& into) {
  for (const Sum& sum : std::exchange(sums_, {})) {
    into.merge({termsForOperand(*tensor.definition(), sum.terms), sum.stage});
  }
}

}  // namespace tsfuser
