#include "fuser/cost/cost_model.h"

#include <algorithm>
#include <cmath>

#include "fuser/ir/extents.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser::cost {

double elementCount(const TensorView& tensor) {
  return hintedProduct(extentsOf(tensor));
}

double byteCount(const TensorView& tensor) {
  return elementCount(tensor) * static_cast<double>(sizeOf(tensor.dtype()));
}

double instructionsPerElement(const Expr& expr) {
  switch (expr.kind) {
    case ExprKind::Elementwise:
      return opCost(expr.op);
    case ExprKind::Reduce:
      return opCost(expr.op) * hintedProduct(reducedSizes(*expr.output));
    case ExprKind::SparseProduct:
      return static_cast<double>(expr.matrix->entryCount()) / static_cast<double>(expr.matrix->rows.size());
    case ExprKind::Iota:
    case ExprKind::CheckIndex:
      return 1;
    case ExprKind::Constant:
    case ExprKind::Broadcast:
    case ExprKind::Read:
    case ExprKind::Accumulate:
    case ExprKind::Write:
    case ExprKind::Library:
      break;
  }
  return 0;
}

bool isLongReduction(const TensorView& tensor) {
  if (tensor.definition() == nullptr || tensor.definition()->kind != ExprKind::Reduce) {
    return false;
  }
  const Index count = product(reducedSizes(tensor));
  return !count.isConstant() || count.constant() > kLongestUnrolledReduction;
}

bool isRecomputable(const TensorView& tensor) {
  return tensor.definition() != nullptr && tensor.definition()->kind != ExprKind::Accumulate &&
         tensor.definition()->kind != ExprKind::Library && !isLongReduction(tensor);
}

double kernelCost(double bytes, double arithmetic) {
  return std::max(bytes, arithmetic);
}

double exposedCost(double instructions, double points) {
  return std::max(instructions - kHiddenInstructions * points, 0.0) * kInstruction;
}

bool isWorth(double saving, double price, const Index& points) {
  if (saving <= 0 || points.isConstant()) {
    return saving > price;
  }
  // A power of two, so that builds at other sizes record the same guard.
  constexpr double kLargestExponent = 62;
  const double break_even = price / saving * static_cast<double>(points.hint());
  const double exponent = std::clamp(std::ceil(std::log2(break_even)), 0.0, kLargestExponent);
  return holds(points >= int64_t{1} << static_cast<int>(exponent));
}

}  // namespace tsfuser::cost
