#include "fuser/segment/work_estimates.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/library.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

// At how many points `tensor` reads its operands.
double pointCount(const TensorView& tensor) {
  if (const Expr* expr = tensor.definition(); expr != nullptr && expr->kind == ExprKind::SparseProduct) {
    return cost::elementCount(tensor) * cost::instructionsPerElement(*expr);
  }
  return cost::elementCount(tensor) * hintedProduct(reducedSizes(tensor));
}

// The strides along the axes of `expr`'s output that `strides` are along those of its operand `k`.
std::vector<double> stridesThrough(const Expr& expr, size_t k, const std::vector<double>& strides) {
  const size_t rank = expr.output->rank();
  std::vector<double> result;
  if (expr.kind == ExprKind::Broadcast) {
    auto next = strides.begin();
    for (const bool is_new : expr.new_axes) {
      result.push_back(is_new ? 0 : *next++);
    }
  } else if (expr.kind == ExprKind::Read && k == 0) {
    result.resize(rank, 0);
    for (size_t from = 0; from < strides.size(); ++from) {
      const Index& coordinate = expr.map.result().coordinates[from];
      const int64_t origin = hintAt(coordinate, [](const Index&) { return 0; });
      for (size_t axis = 0; axis < rank; ++axis) {
        const auto step = [&](const Index& variable) { return variable == expr.map.parameters()[axis] ? 1 : 0; };
        result[axis] += static_cast<double>(std::abs(hintAt(coordinate, step) - origin)) * strides[from];
      }
    }
  } else {
    result = strides;
    result.resize(rank, 0);
  }
  return result;
}

class Estimator {
 public:
  explicit Estimator(const Tensors& live) {
    for (const TensorView* tensor : live) {
      for (const TensorView* operand : distinctOperands(*tensor)) {
        elements_read_[operand] += std::min(pointCount(*tensor), cost::elementCount(*operand));
      }
    }
    for (const TensorView* tensor : live) {
      estimates_.emplace(tensor, tensor->definition() == nullptr ? inMemory(*tensor) : computed(*tensor));
    }
  }

  WorkEstimates take() { return std::move(estimates_); }

 private:
  static Tensors distinctOperands(const TensorView& tensor) {
    Tensors distinct;
    for (TensorView* operand : tensor.definition() == nullptr ? Tensors{} : tensor.definition()->operands) {
      if (std::count(distinct.begin(), distinct.end(), operand) == 0) {
        distinct.push_back(operand);
      }
    }
    return distinct;
  }

  static WorkEstimate inMemory(const TensorView& tensor) {
    WorkEstimate estimate;
    estimate.instructions = tensor.memoryType() == MemoryType::Parameter ? 0 : cost::kLoadInstructions;
    estimate.bytes = estimate.largest_input_bytes = cost::byteCount(tensor);
    estimate.element_bytes = sizeOf(tensor.dtype());
    const Indices extents = extentsOf(tensor);
    const bool has_layout = tensor.definition() == nullptr && tensor.layout().strides.size() == extents.size();
    const bool is_from_library = tensor.isMadeBy(ExprKind::Library);
    const Indices strides = has_layout        ? tensor.layout().strides
                            : is_from_library ? libraryResultStrides(tensor)
                                              : denseStrides(extents);
    for (size_t k = 0; k < extents.size(); ++k) {
      estimate.strides.push_back(extents[k] == 1 ? 0 : static_cast<double>(std::abs(strides[k].hint())));
    }
    return estimate;
  }

  // The estimate of `operand` as its consumers see it.
  WorkEstimate asOperand(const TensorView& operand) const {
    if (cost::isRecomputable(operand)) {
      return estimates_.at(&operand);
    }
    WorkEstimate estimate = inMemory(operand);
    estimate.reduction = estimates_.at(&operand).reduction;
    return estimate;
  }

  void addOperand(const TensorView& tensor, const TensorView& operand, WorkEstimate& estimate) const {
    const Expr& expr = *tensor.definition();
    const WorkEstimate theirs = asOperand(operand);
    const double points = pointCount(tensor);
    const double available = cost::elementCount(operand);
    const double share = std::min(points, available) / std::max({available, elements_read_.at(&operand), 1.0});
    // Elements that are read several times count as loads the other times: if they cost more, they will be stored.
    const double rereading = std::max(points - available, 0.0) * std::min(theirs.instructions, cost::kLoadInstructions);
    estimate.instructions +=
        (share * available * theirs.instructions + rereading) / std::max(cost::elementCount(tensor), 1.0);
    estimate.bytes += share * theirs.bytes;
    estimate.choosing += choosesByPosition(expr) ? theirs.choosing : 0;
    estimate.expressions = std::min(estimate.expressions + theirs.expressions, kTrivialExpressions + 1);
    if (expr.kind == ExprKind::Read && elements_read_.at(&operand) > kMostOverlap * available) {
      estimate.taps = 1;
    } else if (!is16BitFloat(operand.dtype()) && (operand.uses().size() == 1 || expr.isView())) {
      estimate.taps += theirs.taps;
    }

    const bool is_aligned = expr.kind == ExprKind::Elementwise || expr.kind == ExprKind::Broadcast;
    const auto length = [](const TensorView* x) { return x == nullptr ? 0 : hintedProduct(reducedSizes(*x)); };
    if (is_aligned && available == points && length(theirs.reduction) > length(estimate.reduction)) {
      estimate.reduction = theirs.reduction;
    }
    if (theirs.largest_input_bytes > estimate.largest_input_bytes) {
      const size_t k = std::find(expr.operands.begin(), expr.operands.end(), &operand) - expr.operands.begin();
      estimate.strides = stridesThrough(expr, k, theirs.strides);
      estimate.element_bytes = theirs.element_bytes;
      estimate.largest_input_bytes = theirs.largest_input_bytes;
    }
  }

  WorkEstimate computed(const TensorView& tensor) const {
    const Expr& expr = *tensor.definition();
    WorkEstimate estimate;
    estimate.instructions = cost::instructionsPerElement(expr);
    estimate.expressions = expr.kind == ExprKind::Constant ? 0 : 1;
    estimate.element_bytes = sizeOf(tensor.dtype());
    estimate.strides.resize(tensor.rank(), 0);
    for (const TensorView* operand : distinctOperands(tensor)) {
      addOperand(tensor, *operand, estimate);
    }
    if (choosesByPosition(expr)) {
      estimate.choosing += 2;  // a comparison and a select
    } else if (expr.kind == ExprKind::Read && expr.map.result().predicate != 1) {
      estimate.choosing = cost::kLoadInstructions;
    } else if (expr.kind == ExprKind::Reduce) {
      estimate.strides = inMemory(tensor).strides;
      if (cost::isLongReduction(tensor) && !isEmpty(reducedSizes(tensor))) {
        estimate.reduction = &tensor;
        estimate.expressions = kTrivialExpressions + 1;
      } else if (const TensorView* earlier = estimates_.at(expr.operands[0]).reduction;
                 earlier != nullptr && pointCount(*earlier) >= kLeastStagedPoints) {
        estimate.reduction = earlier;
      }
    }
    return estimate;
  }

  std::unordered_map<const TensorView*, double> elements_read_;  // by all its consumers together
  WorkEstimates estimates_;
};

}  // namespace

bool WorkEstimate::isTrivial() const {
  return expressions <= kTrivialExpressions;
}

WorkEstimates estimateWork(const Tensors& live) {
  return Estimator(live).take();
}

bool choosesByPosition(const Expr& expr) {
  if (expr.kind != ExprKind::Elementwise || expr.op != Op::Where) {
    return false;
  }
  const Expr* condition = expr.operands[0]->definition();
  return condition != nullptr && condition->kind == ExprKind::Iota;
}

Index positionCondition(const Expr& where, const Indices& coordinates) {
  const TensorView& condition = *where.operands[0];
  return condition.definition()->map(condition.rank() == 0 ? Indices{} : coordinates).coordinates[0];
}

}  // namespace tsfuser::segment
