#pragma once

// Activations, with PyTorch's values and its gradients at their kinks. relu, sigmoid and tanh are in arithmetic.h.

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

Term silu(const Term& x);
Term gelu(const Term& x);
// GELU by its tanh formula.
Term geluTanh(const Term& x);
Term mish(const Term& x);
// `x` itself where beta * x is over `limit`.
Term softplus(const Term& x, const Term& beta = 1, const Term& limit = 20);
Term logSigmoid(const Term& x);
Term logit(const Term& x);
Term elu(const Term& x, const Term& alpha = 1, const Term& scale = 1, const Term& input_scale = 1);
Term leakyRelu(const Term& x, const Term& slope);
// `value` where `x` is at most `limit`.
Term threshold(const Term& x, const Term& limit, const Term& value);
// Unlike clamp, it passes no gradient at the bounds themselves.
Term hardTanh(const Term& x, const Term& low, const Term& high);
Term hardSigmoid(const Term& x);
Term hardSwish(const Term& x);
Term hardShrink(const Term& x, const Term& lambda);
Term softShrink(const Term& x, const Term& lambda);

// The derivatives of the two GELUs.
Term geluSlope(const Term& x);
Term geluTanhSlope(const Term& x);

}  // namespace tsfuser
