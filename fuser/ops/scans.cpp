#include "fuser/ops/scans.h"

#include <limits>
#include <numeric>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/library.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// The operands have the same sizes and type.
TensorView* callScan(ScanKind kind, const Tensors& operands, int axis, bool is_reversed, bool is_generated) {
  const Indices sizes = operands[0]->sizes();
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  LibraryCall call{std::make_shared<Scan>(kind, axis, is_reversed, is_generated), {}, {order}};
  call.operands.resize(operands.size(), {OperandLayouts::Strided, order});
  return callLibrary(std::make_shared<LibraryCall>(std::move(call)), operands, {{operands[0]->dtype(), sizes}})[0];
}

// `x` moved by `distance` towards the end of `axis`, with `fill` in the gap.
TensorView* shifted(TensorView* x, int axis, int distance, double fill) {
  Indices widths(2 * static_cast<size_t>(x->rank() - axis - 1), 0);
  widths.insert(widths.end(), {distance, -distance});
  return pad(x, widths, fill == 0 ? nullptr : constant(fill, x->dtype()));
}

}  // namespace

// Each result passes its gradient on to the one before it, times its derivative by that one. This is a recurrence in
// the other direction. It divides by nothing, so a product may meet zeros, and it has derivatives of any order.
Tensors Scan::gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& /*wanted*/) const {
  TensorView* x = expr.operands[0];
  TensorView* y = expr.output;
  gradient = expand(gradient, y->sizes());
  const int ahead = is_reversed ? -1 : 1;
  const auto previous = [&](TensorView* of, double first) { return shifted(of, axis, ahead, first); };
  const auto next = [&](TensorView* of, double last) { return shifted(of, axis, -ahead, last); };
  const auto passedBackBy = [&](TensorView* factors) {
    // PyTorch has no kernel for a recurrence.
    return callScan(ScanKind::Recurrence, {factors, gradient}, axis, !is_reversed, /*is_generated=*/true);
  };
  switch (kind) {
    case ScanKind::Sum:
      return {callScan(kind, {gradient}, axis, !is_reversed, is_generated)};
    case ScanKind::Product:
      return {mul(previous(y, 1), passedBackBy(next(x, 0))).tensor()};
    case ScanKind::LogSumExp: {
      TensorView* totals = passedBackBy(exp(sub(y, next(y, std::numeric_limits<double>::infinity()))));
      return {mul(exp(sub(x, y)), totals).tensor()};
    }
    case ScanKind::Recurrence:
      break;
  }
  TensorView* totals = passedBackBy(next(x, 0));
  return {mul(previous(y, 0), totals).tensor(), totals};
}

const Scan* generatedScan(const TensorView& tensor) {
  const Expr* expr = tensor.definition();
  if (expr == nullptr || expr->call == nullptr) {
    return nullptr;
  }
  const auto* found = dynamic_cast<const Scan*>(expr->call->function.get());
  return found != nullptr && found->is_generated ? found : nullptr;
}

// The prefixes are written out and stacked, so the segmenter can give one thread all of a row.
TensorView* shortScan(ScanKind kind, TensorView* x, int axis) {
  const auto combine = kind == ScanKind::Sum ? add : kind == ScanKind::Product ? mul : logAddExp;
  Tensors prefixes;
  for (int64_t k = 0; k < x->sizes()[axis].constant(); ++k) {
    TensorView* element = slice(x, axis, k, k + 1);
    prefixes.push_back(k == 0 ? element : combine(prefixes.back(), element).tensor());
  }
  return cat(prefixes, axis);
}

TensorView* longScan(ScanKind kind, TensorView* x, int axis, bool is_generated) {
  return callScan(kind, {x}, axis, /*is_reversed=*/false, is_generated);
}

}  // namespace tsfuser
