#include "fuser/segment/one_pass_variance.h"

#include <algorithm>

#include "fuser/autodiff/rebuilder.h"
#include "fuser/cost/cost_model.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"
#include "fuser/segment/reduction_stages.h"

namespace tsfuser::segment {
namespace {

// The parts of what varianceMean builds.
struct Variance {
  TensorView* value;
  TensorView* total;
  TensorView* centre;
  TensorView* squares;
  Axes axes;
};

// Operand `k` of `tensor`, if it is defined as asked.
TensorView* operandOf(const TensorView* tensor, ExprKind kind, Op op, size_t k = 0) {
  const Expr* expr = tensor != nullptr ? tensor->definition() : nullptr;
  return expr != nullptr && expr->kind == kind && expr->op == op ? expr->operands[k] : nullptr;
}

TensorView* operandOf(const TensorView* tensor, Op op, size_t k = 0) {
  return operandOf(tensor, ExprKind::Elementwise, op, k);
}

// Whether `tensor` is `number`, as indexValue makes it.
bool isNumber(const TensorView& tensor, const Index& number) {
  const TensorView* exact = operandOf(&tensor, Op::Cast);
  const Expr* expr = (exact != nullptr ? *exact : tensor).definition();
  if (expr == nullptr) {
    return false;
  }
  if (expr->kind == ExprKind::Constant) {
    return number.isConstant() && expr->number == convertNumber(number.constant(), tensor.dtype());
  }
  return expr->kind == ExprKind::Iota && expr->map.result().coordinates[0] == number;
}

std::optional<Variance> asVariance(TensorView* squares) {
  const TensorView* square = operandOf(squares, ExprKind::Reduce, Op::Add);
  const TensorView* distance = operandOf(square, Op::Mul);
  TensorView* value = operandOf(distance, Op::Sub);
  const TensorView* spread = operandOf(distance, Op::Sub, 1);
  TensorView* centre = operandOf(spread, ExprKind::Broadcast, Op::Copy);
  const TensorView* average = operandOf(operandOf(centre, Op::Where, 2), Op::Detach);
  TensorView* total = operandOf(average, Op::Div);
  if (total == nullptr || distance != operandOf(square, Op::Mul, 1)) {
    return std::nullopt;
  }
  const Axes axes = reducedAxes(*squares);
  const auto reduces = [&](const TensorView* tensor, Op op) {
    const TensorView* operand = operandOf(tensor, ExprKind::Reduce, op);
    return operand != nullptr && (operand == value || operandOf(operand, Op::Detach) == value) &&
           reducedAxes(*tensor) == axes && tensor->definition()->number == reductionIdentity(op, tensor->dtype());
  };
  const TensorView* is_flat = operandOf(centre, Op::Where);
  const TensorView* largest = operandOf(centre, Op::Where, 1);
  const std::vector<bool>& new_axes = spread->definition()->new_axes;
  const bool is_whole = reduces(total, Op::Add) && reduces(largest, Op::Max) &&
                        reduces(operandOf(is_flat, Op::Equal), Op::Min) &&
                        operandOf(is_flat, Op::Equal, 1) == largest &&
                        isNumber(*operandOf(average, Op::Div, 1), reducedCount(value, axes)) &&
                        squares->definition()->number == Number(0.0) && spread->rank() == value->rank() &&
                        std::all_of(axes.begin(), axes.end(), [&](int k) { return new_axes[k]; });
  return is_whole ? std::optional(Variance{value, total, centre, squares, axes}) : std::nullopt;
}

void replaceUses(TensorView* tensor, const Term& wide) {
  TensorView* by = expand(convert(wide, tensor->dtype()), tensor->sizes());
  for (Expr* use : std::vector(tensor->uses())) {
    tensor->fusion()->replaceOperand(use, tensor, by);
  }
}

void rewrite(const Variance& variance) {
  // An earlier rewrite may have replaced the value, if that is a statistic itself.
  TensorView* value = variance.total->definition()->operands[0];
  const Axes& axes = variance.axes;
  TensorView* first = value;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    first = select(first, *axis, 0);
  }
  const Term pivot = convert(where(isFinite(first), first, 0), DataType::Double);
  const Term distance = convert(value, DataType::Double) - restoreAxes(pivot, axes);
  const Term count = indexValue(reducedCount(value, axes), DataType::Double);
  const Term linear = sum(distance, axes);
  const Term shift = linear / count;
  replaceUses(variance.total, pivot * count + linear);
  replaceUses(variance.centre, pivot + shift);
  replaceUses(variance.squares, clampMin(sum(square(distance), axes) - linear * shift, 0));
}

}  // namespace

void takeVariancesInOnePass(Fusion& fusion, const DeviceProperties& device) {
  const Tensors live = fusion.liveTensors();
  std::vector<Variance> variances;
  for (TensorView* tensor : device.has_fast_doubles ? live : Tensors{}) {
    if (tensor->dtype() == DataType::Float && cost::isLongReduction(*tensor)) {
      if (const std::optional<Variance> variance = asVariance(tensor)) {
        variances.push_back(*variance);
      }
    }
  }
  if (variances.empty()) {
    return;
  }
  const WorkEstimates estimates = estimateWork(live);
  const auto isHeld = [&](const Variance& variance) {
    const ReductionLayout layout(*variance.total, estimates);
    const schedule::RowShape shape =
        layout.shapeOfRows(product(variance.total->sizes()), reducedCount(variance.value, variance.axes));
    return !isFasterInStages(*variance.total, layout) &&
           holds(shape.length <= schedule::longestHeldRow(shape, false, device));
  };
  variances.erase(std::remove_if(variances.begin(), variances.end(), isHeld), variances.end());
  const FusionGuard guard(&fusion);
  std::for_each(variances.begin(), variances.end(), rewrite);
}

}  // namespace tsfuser::segment
