#include "fuser/ops/activations.h"

#include <cmath>

// A `where` passes a gradient of zero to the side that it did not choose, and zero times infinity is NaN. So a side
// that can overflow is fed a harmless value wherever it is not chosen.

namespace tsfuser {
namespace {

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper, and accurate in the negative tail. 2u = x * (linear + cubic *
// x^2).
constexpr double kGeluLinear = M_2_SQRTPI * M_SQRT2;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

Term geluGate(const Term& x) {
  return sigmoid(x * (square(x) * kGeluCubic + kGeluLinear));
}

}  // namespace

Term silu(const Term& x) {
  return x * sigmoid(x);
}

Term gelu(const Term& x) {
  return x * normalCdf(x);
}

Term geluTanh(const Term& x) {
  return x * geluGate(x);
}

Term mish(const Term& x) {
  // tanh(log(1 + e)) is n / (n + 2). Past 20 it is 1 in every type.
  const Term e = exp(clampMax(x, 20));
  const Term n = e * (e + 2);
  return x * (n / (n + 2));
}

Term softplus(const Term& x, const Term& beta, const Term& limit) {
  const Term scaled = x * beta;
  const Term is_linear = scaled > limit;
  const Term curve = log1p(exp(where(is_linear, 0, scaled)));
  return where(is_linear, x, curve * reciprocal(convert(beta, curve.dtype())));
}

Term logSigmoid(const Term& x) {
  const Term is_negative = x < 0;
  return where(is_negative, x, 0) - log1p(exp(where(is_negative, x, -x)));
}

Term logit(const Term& x) {
  return log(x / (1 - x));
}

Term elu(const Term& x, const Term& alpha, const Term& scale, const Term& input_scale) {
  const Term is_curved = x <= 0;
  return where(is_curved, expm1(where(is_curved, x, 0) * input_scale) * alpha, x) * scale;
}

Term leakyRelu(const Term& x, const Term& slope) {
  return where(x > 0, x, x * slope);
}

Term threshold(const Term& x, const Term& limit, const Term& value) {
  return where(x <= limit, value, x);
}

Term hardTanh(const Term& x, const Term& low, const Term& high) {
  const Term raised = threshold(x, low, low);
  return where(raised >= high, high, raised);
}

Term hardSigmoid(const Term& x) {
  return hardTanh(x + 3, 0, 6) * (1.0 / 6);
}

Term hardSwish(const Term& x) {
  return x * hardSigmoid(x);
}

Term hardShrink(const Term& x, const Term& lambda) {
  return where(abs(x) <= lambda, 0, x);
}

Term softShrink(const Term& x, const Term& lambda) {
  return where(abs(x) <= lambda, 0, where(x > 0, x - lambda, x + lambda));
}

Term geluSlope(const Term& x) {
  return normalCdf(x) + x * (exp(square(x) * -0.5) * (M_2_SQRTPI * M_SQRT1_2 / 2));
}

Term geluTanhSlope(const Term& x) {
  const Term gate = geluGate(x);
  return gate + x * gate * (1 - gate) * (square(x) * (3 * kGeluCubic) + kGeluLinear);
}

}  // namespace tsfuser
