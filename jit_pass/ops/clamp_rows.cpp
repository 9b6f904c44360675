// The clamps, fmax and fmin. Their gradients at ties and beside a NaN depend on the release of torch.

#include <torch/version.h>

#include <utility>

#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

// From torch 2.14, tensors that tie share the gradient, and a tensor that ties with a number gets none. Before, the
// first operand gets all of it.
constexpr bool kSharesTies = std::pair(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR) >= std::pair(2, 14);

// Argument `k` as a bound of a clamp. Eager converts a number to the compute type, so a 16-bit float takes any.
Term bound(const Arguments& a, size_t k) {
  // Eager's results differ between the devices.
  const bool is_narrowed = a.call().isInPlace() && a.call().operand(0).dtype() != a.dtype();
  TSFUSER_SUPPORT(!is_narrowed || c10::isFloatingType(a.dtype()), "integers are clamped in place by wider bounds");
  return a.call().operand(k).isNumber() && !is16Bit(a.dtype()) ? a.checked(k) : a.rounded(k);
}

// `x`, raised to argument `k`. clampMin and clampMax give a tie's gradient to their first operand.
Term raised(const Term& x, const Arguments& a, size_t k) {
  const Term low = bound(a, k);
  if (!kSharesTies) {
    return clampMin(x, low);
  }
  return a.call().argument(k).isTensor() ? maximum(x, low) : clampMin(low, x);
}

Term lowered(const Term& x, const Arguments& a, size_t k) {
  const Term high = bound(a, k);
  if (!kSharesTies) {
    return clampMax(x, high);
  }
  return a.call().argument(k).isTensor() ? minimum(x, high) : clampMax(high, x);
}

Term clampBelow(const Arguments& a) {
  return raised(a[0], a, 1);
}

Term clampAbove(const Arguments& a) {
  return lowered(a[0], a, 1);
}

// Eager gives the lower bound a gradient only if it is below the upper, and the upper one a gradient also beside a NaN.
Term clampKeepingTies(const Term& x, const Term& low, const Term& high) {
  const Term clamped = clamp(x, where(low < high, low, detach(low)), high);
  return where(isNan(clamped) & ((x > high) | (low > high)), high + detach(clamped), clamped);
}

// Eager shares a tie only if the bounds are in order. Beside a NaN, `x` has a gradient unless it is past a bound, and
// the upper bound has one if the two cross.
Term clampSharingTies(const Term& x, const Term& low, const Term& high) {
  const Term clamped = where(low < high, minimum(maximum(x, low), high), clamp(x, low, high));
  const Term beside_nan = detach(clamped) + where((x < low) | (x > high), 0, x) + where(low > high, high, 0);
  return where(isNan(clamped), beside_nan, clamped);
}

Term clampBetween(const Arguments& a) {
  const Call& call = a.call();
  TSFUSER_CHECK(!call.isNone(1) || !call.isNone(2), "clamp needs a bound");
  for (const Operand& operand : a.operands()) {
    TSFUSER_SUPPORT(operand.isNumber() || !operand.isHost(), "clamp takes no CPU tensor among device tensors");
  }
  if (call.tracksGradients() && c10::isFloatingType(a.dtype()) && call.argument(1).isTensor() &&
      call.argument(2).isTensor()) {
    return (kSharesTies ? clampSharingTies : clampKeepingTies)(a[0], bound(a, 1), bound(a, 2));
  }
  const Term x = call.isNone(1) ? a[0] : raised(a[0], a, 1);
  return call.isNone(2) ? x : lowered(x, a, 2);
}

// `extreme` of the two operands, or the one of them that is not NaN.
Term passingOverNan(const Arguments& a, Term (*extreme)(const Term&, const Term&)) {
  return where(isNan(a[1]), a[0], where(isNan(a[0]), a[1], extreme(a[0], a[1])));
}

Term largerNumber(const Arguments& a) {
  return kSharesTies ? passingOverNan(a, maximum) : fmax(a[0], a[1]);
}

Term smallerNumber(const Arguments& a) {
  return kSharesTies ? passingOverNan(a, minimum) : fmin(a[0], a[1]);
}

}  // namespace

void addClampRows(OpRows& rows) {
  addFormula(rows, {"aten::clamp", "aten::clamp.Tensor"}, Types::Numeric, 3, clampBetween);
  addFormula(rows, {"aten::clamp_min"}, Types::Numeric, 2, clampBelow);
  addFormula(rows, {"aten::clamp_max"}, Types::Numeric, 2, clampAbove);
  addFormula(rows, {"aten::clamp_min.Tensor"}, Types::Any, 2, clampBelow);
  addFormula(rows, {"aten::clamp_max.Tensor"}, Types::Any, 2, clampAbove);
  addFormula(rows, {"aten::fmax"}, Types::Any, 2, largerNumber);
  addFormula(rows, {"aten::fmin"}, Types::Any, 2, smallerNumber);
}

}  // namespace tsfuser
