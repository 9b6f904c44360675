#include "fuser/autodiff/rebuilder.h"

#include "fuser/error.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"

namespace tsfuser {

TensorView* Rebuilder::copyDefinition(const TensorView& tensor, Tensors operands) {
  const FusionGuard guard(&into());
  const size_t first = into().exprCount();
  TensorView* copy = callPrimitive(tensor, operands);
  if (tensor.definition()->approximate) {
    into().approximateSince(first);
  }
  return copy;
}

void Rebuilder::throwUnbound(const std::string& message) const {
  throw InternalError("tsfuser internal error: " + message);
}

TensorView* Rebuilder::callPrimitive(const TensorView& tensor, const Tensors& operands) {
  const Expr& expr = *tensor.definition();
  const Indices sizes = (*this)(tensor.sizes());
  const IndexMap map = (*this)(expr.map);
  switch (expr.kind) {
    case ExprKind::Constant:
      return constant(expr.number, tensor.dtype());
    case ExprKind::Iota:
      return iota(
          sizes, [&](const Indices& at) { return map(at).coordinates[0]; }, tensor.dtype());
    case ExprKind::Elementwise:
      // A tensor that was saved in 16 bits reaches a library step as it is.
      if (expr.op == Op::Cast && is16BitFloat(tensor.dtype()) && operands[0]->dtype() == DataType::Float &&
          isWidenedFrom(*operands[0], tensor.dtype())) {
        return expand(asStored(operands[0], tensor.dtype()), sizes);
      }
      return expand(expr.op == Op::Copy ? operands[0] : elementwise(expr.op, operands, tensor.dtype()), sizes);
    case ExprKind::Broadcast:
      return broadcast(operands[0], expr.new_axes);
    case ExprKind::Reduce:
      return reductionOp(expr.op, reducedAxes(tensor), expr.number, operands[0]);
    case ExprKind::Read:
      return expr.inverse ? read(operands[0], sizes, map, (*this)(*expr.inverse))
                          : gatherRead(operands[0], sizes, map, {operands.begin() + 1, operands.end()});
    case ExprKind::Accumulate:
      return (expr.op == Op::Add ? accumulate : overwrite)(operands[0], operands[1], map,
                                                           {operands.begin() + 2, operands.end()});
    case ExprKind::CheckIndex: {
      TensorView* checked = checkIndex(operands[0], 0);
      checked->definition()->map = map;
      return checked;
    }
    case ExprKind::Library:
      return callLibraryAgain(expr, operands);
    case ExprKind::SparseProduct:
      return sparseProduct(expr.matrix, operands[0]);
    case ExprKind::Write:
      break;
  }
  throw InternalError("tsfuser internal error: a Write has no value to make again");
}

// All the step's results are made, as the gradient of one may need another.
TensorView* Rebuilder::callLibraryAgain(const Expr& expr, const Tensors& operands) {
  const Tensors originals = resultsOfStep(expr);
  std::vector<LibraryResult> results;
  for (const TensorView* original : originals) {
    results.push_back({original->dtype(), (*this)(original->sizes())});
  }
  const Tensors copies = callLibrary(expr.call, operands, results);
  for (size_t k = 0; k < copies.size(); ++k) {
    bind(originals[k], copies[k]);
  }
  return copies[expr.result];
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
