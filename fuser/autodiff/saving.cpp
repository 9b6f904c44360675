#include "fuser/autodiff/saving.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/library.h"
#include "fuser/ops/rounding.h"

namespace tsfuser {
namespace {

// What holding a byte until backward costs, beside moving one. Inputs then cost 1 + 3 for each byte, and a tensor that
// is stored for backward alone 2 + 3, so the inputs are saved in its place only if they are at most 5/4 of its size.
constexpr double kHolding = 3;

using Savings = std::unordered_map<const TensorView*, Saving>;

// Backward reads it. The sector makes fewer tensors win where the bytes are equal.
double costOfExisting(const TensorView& holder, Lifetime lifetime) {
  return cost::byteCount(holder) * (lifetime == Lifetime::Retained ? 1 : 1 + kHolding) + cost::kSectorBytes;
}

// Forward writes it as well, with every element of an expanded axis.
double costOfStoring(const TensorView& tensor, DataType dtype) {
  return hintedProduct(tensor.sizes()) * static_cast<double>(sizeOf(dtype)) * (2 + kHolding) + 2 * cost::kSectorBytes;
}

Saving byStoring(const TensorView& tensor, const Savings& earlier) {
  Saving saving{nullptr, tensor.dtype()};
  const Expr* expr = tensor.definition();
  if (tensor.dtype() == DataType::Float && expr != nullptr) {
    const auto source = expr->isViewOrCast() ? earlier.find(expr->operands[0]) : earlier.end();
    if (source != earlier.end() && is16BitFloat(source->second.dtype)) {
      saving = source->second;
    } else if (const std::optional<DataType> narrow = roundedType(tensor)) {
      saving = {nullptr, *narrow, /*rounds=*/true};
    }
  }
  saving.holder = nullptr;
  saving.cost = costOfStoring(tensor, saving.dtype);
  return saving;
}

// Whether forward stores `tensor` as `dtype` in any case, for a library step.
bool isReadByLibrary(const TensorView& tensor, DataType dtype) {
  return std::any_of(tensor.uses().begin(), tensor.uses().end(), [&](const Expr* use) {
    const bool passes_on = use->isView() || (use->applies(Op::Cast) && use->output->dtype() == dtype);
    return use->kind == ExprKind::Library ? tensor.dtype() == dtype : passes_on && isReadByLibrary(*use->output, dtype);
  });
}

// A kernel trusts an index to be in range only if the kernel has checked it itself.
bool isCheckedIndex(const TensorView& tensor, const TensorSet& earlier) {
  const Expr* expr = tensor.definition();
  if (expr == nullptr || !isIntegral(tensor.dtype()) || !cost::isRecomputable(tensor)) {
    return false;
  }
  return expr->kind == ExprKind::CheckIndex ||
         std::any_of(expr->operands.begin(), expr->operands.end(),
                     [&](const TensorView* operand) { return earlier.count(operand) != 0; });
}

// An output holds the tensor that it copies, and what that was cast from if the output's type is enough for it.
void offerOutput(TensorView* output, Lifetime lifetime, Savings& savings) {
  // At equal size an output is better than an input, as its consumer may well save it too.
  const double cost = costOfExisting(*output, lifetime) - cost::kSectorBytes / 2;
  for (const Expr* expr = output->definition(); expr != nullptr; expr = expr->operands[0]->definition()) {
    const bool copies = expr->kind == ExprKind::Elementwise && expr->isViewOrCast();
    const auto held = copies ? savings.find(expr->operands[0]) : savings.end();
    if (held == savings.end() || held->second.dtype != output->dtype() || held->first->sizes() != output->sizes()) {
      return;
    }
    if (cost < held->second.cost) {
      held->second.holder = output;
      held->second.cost = cost;
    }
  }
}

}  // namespace

Tensors savableTensors(const Tensors& roots) {
  Tensors all = roots;
  for (const TensorView* tensor : dependencyOrder(roots)) {
    if (const Expr* expr = tensor->definition(); expr != nullptr && expr->kind == ExprKind::Library) {
      const Tensors results = resultsOfStep(*expr);
      all.insert(all.end(), results.begin(), results.end());
    }
  }
  return dependencyOrder(all);
}

Savings findSavings(const Fusion& forward, const Tensors& outputs, const TensorLifetimes& lifetimes) {
  Savings savings;
  TensorSet checked_indices;
  Tensors roots = outputs;
  roots.insert(roots.end(), forward.outputs().begin(), forward.outputs().end());
  for (TensorView* tensor : savableTensors(roots)) {
    if (isCheckedIndex(*tensor, checked_indices)) {
      checked_indices.insert(tensor);
    } else if (tensor->memoryType() == MemoryType::Parameter) {
      savings[tensor] = {tensor, tensor->dtype()};
    } else if (tensor->definition() == nullptr && lifetimes.at(tensor) != Lifetime::Changes) {
      savings[tensor] = {tensor, tensor->dtype(), /*rounds=*/false, costOfExisting(*tensor, lifetimes.at(tensor))};
    } else {
      Saving& saving = savings[tensor] = byStoring(*tensor, savings);
      if (isReadByLibrary(*tensor, saving.dtype)) {
        saving.cost -= hintedProduct(tensor->sizes()) * static_cast<double>(sizeOf(saving.dtype));
      }
    }
  }
  for (TensorView* output : forward.outputs()) {
    if (const auto lifetime = lifetimes.find(output);
        lifetime != lifetimes.end() && lifetime->second != Lifetime::Changes) {
      offerOutput(output, lifetime->second, savings);
    }
  }
  return savings;
}

}  // namespace tsfuser
