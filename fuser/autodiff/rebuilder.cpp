#include "fuser/autodiff/rebuilder.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {

TensorView* Rebuilder::placeholder(const TensorView* from) {
  Domain axes;
  for (const IterDomain* axis : from->axes()) {
    axes.push_back(into_.newAxis(axis->type(), (*this)(axis->size())));
  }
  return tensors_[from] = into_.newTensor(from->dtype(), axes);
}

TensorView* Rebuilder::operator()(TensorView* from) {
  const FusionGuard guard(&into_);
  Tensors pending = {from};
  while (!pending.empty()) {
    TensorView* tensor = pending.back();
    if (tensors_.count(tensor) != 0) {
      pending.pop_back();
      continue;
    }
    const Expr* expr = tensor->definition();
    TSFUSER_ASSERT(expr != nullptr, "nothing stands for {}", tensor->name());
    const size_t waiting = pending.size();
    std::copy_if(expr->operands.rbegin(), expr->operands.rend(), std::back_inserter(pending),
                 [&](const TensorView* operand) { return tensors_.count(operand) == 0; });
    if (pending.size() == waiting) {
      const size_t first = into_.exprCount();
      tensors_.emplace(tensor, rebuild(*tensor));
      if (expr->approximate) {
        into_.approximateSince(first);
      }
    }
  }
  return tensors_.at(from);
}

Tensors Rebuilder::operator()(const Tensors& from) {
  Tensors results;
  for (TensorView* tensor : from) {
    results.push_back((*this)(tensor));
  }
  return results;
}

Index Rebuilder::operator()(const Index& index) {
  return substitute(index, [&](const Index& part) { return leaf(part); });
}

Indices Rebuilder::operator()(const Indices& indices) {
  Indices results;
  for (const Index& index : indices) {
    results.push_back((*this)(index));
  }
  return results;
}

Index Rebuilder::leaf(const Index& from) {
  if (const auto found = leaves_.find(from); found != leaves_.end()) {
    return found->second;
  }
  const bool is_shared = from.node()->context == &into_.indices();
  if (isKind(from, IndexKind::Symbol)) {
    TSFUSER_ASSERT(is_shared, "nothing stands for {}", toString(from));
    shared_symbols_.push_back(from);
    return leaves_[from] = from;
  }
  const Index extent = (*this)(from.node()->operands[0]);
  return leaves_[from] = is_shared ? from : into_.indices().variable(extent);
}

IndexMap Rebuilder::translate(const IndexMap& map) {
  return {(*this)(map.parameters()), {(*this)(map.result().coordinates), (*this)(map.result().guard)}};
}

TensorView* Rebuilder::rebuild(const TensorView& tensor) {
  const Expr& expr = *tensor.definition();
  Tensors operands;
  for (const TensorView* operand : expr.operands) {
    operands.push_back(tensors_.at(operand));
  }
  const Indices sizes = (*this)(tensor.sizes());
  const IndexMap map = translate(expr.map);
  switch (expr.kind) {
    case ExprKind::Constant:
      return constant(expr.number, tensor.dtype());
    case ExprKind::Iota:
      return iota(
          sizes, [&](const Indices& at) { return map(at).coordinates[0]; }, tensor.dtype());
    case ExprKind::Elementwise:
      return expand(expr.op == Op::Copy ? operands[0] : elementwise(expr.op, operands, tensor.dtype()), sizes);
    case ExprKind::Broadcast:
      return broadcast(operands[0], expr.new_axes);
    case ExprKind::Reduce:
      return reductionOp(expr.op, reducedAxes(tensor), expr.number, operands[0]);
    case ExprKind::Read:
      return expr.inverse ? read(operands[0], sizes, map, translate(*expr.inverse))
                          : gatherRead(operands[0], sizes, map, {operands.begin() + 1, operands.end()});
    case ExprKind::Accumulate:
      return accumulate(operands[0], operands[1], map, {operands.begin() + 2, operands.end()});
    case ExprKind::CheckIndex: {
      TensorView* checked = checkIndex(operands[0], 0);
      checked->definition()->map = map;
      return checked;
    }
    case ExprKind::Write:
      break;
  }
  throw InternalError("tsfuser internal error: a Write has no value to make again");
}

std::vector<int> reducedAxes(const TensorView& reduction) {
  std::vector<int> axes;
  for (size_t k = 0; k < reduction.root().size(); ++k) {
    if (reduction.root()[k]->isReduction()) {
      axes.push_back(static_cast<int>(k));
    }
  }
  return axes;
}

}  // namespace tsfuser
