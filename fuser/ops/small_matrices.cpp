#include "fuser/ops/small_matrices.h"

#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// a * d - b * c, by Kahan's method, which is exact to the last digits however much cancels. With such minors the error
// of a determinant grows with the condition number, as that of an LU factorization does, and not with its square.
Term minorOf(const Term& a, const Term& b, const Term& c, const Term& d) {
  const Term rounded = b * c;
  return applyIn(DataType::Double, Op::Fma, {a, d, -rounded}) + applyIn(DataType::Double, Op::Fma, {-b, c, rounded});
}

// Element (i, j) of the result is element (i + down, j + right) of `matrices`, counted cyclically.
TensorView* shifted(TensorView* matrices, int down, int right) {
  return roll(roll(matrices, -2, -down), -1, -right);
}

TensorView* cofactors(TensorView* matrices) {
  const Index size = matrices->sizes().back();
  if (size == 1) {
    return expand(constant(1.0, DataType::Double), matrices->sizes());
  }
  if (size == 2) {
    const Term opposite = shifted(matrices, 1, 1);
    return where(positionMask({2, 2}, [](const Indices& at) { return equal(at[0], at[1]); }), opposite, -opposite);
  }
  return minorOf(shifted(matrices, 1, 1), shifted(matrices, 1, 2), shifted(matrices, 2, 1), shifted(matrices, 2, 2));
}

TensorView* determinantFrom(TensorView* matrices, TensorView* cofactors) {
  const auto element = [&](int row, int column) { return select(select(matrices, -2, row), -1, column); };
  if (matrices->sizes().back() == 2) {
    return minorOf(element(0, 0), element(0, 1), element(1, 0), element(1, 1));
  }
  return sum(mul(select(matrices, -2, 0), select(cofactors, -2, 0)), {-1});
}

}  // namespace

// Both work in Double, in which a product of three Floats neither overflows nor underflows.

TensorView* determinant(TensorView* matrices) {
  TensorView* wide = cast(matrices, DataType::Double);
  return determinantFrom(wide, cofactors(wide));
}

TensorView* inverse(TensorView* matrices) {
  TensorView* wide = cast(matrices, DataType::Double);
  TensorView* parts = cofactors(wide);
  std::vector<int> order = axesFrom(wide);
  std::swap(order.end()[-2], order.back());
  return mul(permute(parts, order), unsqueeze(unsqueeze(reciprocal(determinantFrom(wide, parts)), -1), -1));
}

}  // namespace tsfuser
