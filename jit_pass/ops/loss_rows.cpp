// Losses and similarities that are an elementwise function followed by a reduction.

#include <ATen/core/Reduction.h>

#include "fuser/ops/activations.h"
#include "fuser/ops/reductions.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

// The argument numbered `leader` gives an unreduced loss its strides.
void addLoss(OpRows& rows, const char* schema, Formula formula, std::optional<size_t> leader = std::nullopt) {
  addRows(rows, {schema}, [=](Call& call) {
    // Eager computes some losses in place, so it takes only operands that are alike.
    checkAlike(call.tensor(0), call.tensor(1), "the input and the target");
    const Arguments a(call, Types::Floating, 0, 2);
    const Term losses = formula(a);
    const int64_t reduction = call.integer(findArgument(call, "reduction").value());
    if (reduction == at::Reduction::None) {
      return leader ? call.giveLike(losses, a.dtype(), call.tensor(*leader)) : a.give(losses);
    }
    TSFUSER_CHECK(reduction == at::Reduction::Mean || reduction == at::Reduction::Sum, "{} is no reduction", reduction);
    const Axes axes = axesFrom(losses);
    call.giveContiguous(reduction == at::Reduction::Mean ? mean(losses, axes) : sum(losses, axes), a.dtype());
  });
}

// The square of `gap` where it is used. An infinity elsewhere would turn its gradient of zero into NaN.
Term squareUnless(const Term& is_linear, const Term& gap) {
  return square(where(is_linear, 0, gap));
}

Term smoothL1(const Arguments& a) {
  const Operand beta = a.call().operand(3);
  TSFUSER_CHECK(beta.meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }), "beta is negative");
  const Operand curvature =
      beta.mapped([](const c10::Scalar& value) { return value.toDouble() > 0 ? 0.5 / value.toDouble() : 0; });
  const Term gap = a[0] - a[1];
  const Term is_linear = abs(gap) >= a[3];
  return where(is_linear, abs(gap) - 0.5 * a[3], squareUnless(is_linear, gap) * curvature.as(a.dtype()));
}

Term huber(const Arguments& a) {
  TSFUSER_CHECK(a.call().operand(3).meets([](const c10::Scalar& value) { return value.toDouble() > 0; }),
                "delta is not positive");
  const Term gap = a[0] - a[1];
  const Term is_linear = abs(gap) >= a[3];
  return where(is_linear, a[3] * (abs(gap) - 0.5 * a[3]), 0.5 * squareUnless(is_linear, gap));
}

Term binaryCrossEntropy(const Arguments& a) {
  const Call& call = a.call();
  const auto weight = [&](size_t k) {
    const Operand x = call.tensor(0);
    const Operand values = call.tensor(k);
    TSFUSER_CHECK(sameSizes(broadcastSizes(x.sizes(), values.sizes()), x.sizes()), "a weight has the wrong shape");
    return a[k];
  };
  const Term likelihood = call.isNone(3) ? logSigmoid(a[0]) : logSigmoid(a[0]) * ((weight(3) - 1) * a[1] + 1);
  const Term losses = (1 - a[1]) * a[0] - likelihood;
  return call.isNone(2) ? losses : losses * weight(2);
}

void buildCosineSimilarity(Call& call) {
  const Arguments a(call, Types::Floating, 0, 2);
  const Indices sizes = broadcastSizes(call.tensor(0).sizes(), call.tensor(1).sizes());
  const int axis = call.axis(2, static_cast<int>(sizes.size()));
  const Axes axes = sizes.empty() ? Axes() : Axes{axis};
  TSFUSER_SUPPORT(call.tensor(0).dtype() == call.tensor(1).dtype(), "the operands differ in dtype");
  TSFUSER_CHECK(call.operand(3).meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }),
                "eps is negative");
  const auto direction = [&](const Term& operand) {
    const Term x = expand(operand, sizes);
    const Term length = vectorNorm(x, 2, axes, true);
    // Eager raises a short length to eps, but differentiates it as if it had not.
    return x * reciprocal(length + detach(clampMin(a.rounded(3) - length, 0)));
  };
  call.giveContiguous(sum(direction(a[0]) * direction(a[1]), axes), a.dtype());
}

}  // namespace

void addLossRows(OpRows& rows) {
  addLoss(rows, "aten::mse_loss", [](const Arguments& a) { return square(a[0] - a[1]); });
  addLoss(rows, "aten::l1_loss", [](const Arguments& a) { return abs(a[0] - a[1]); });
  addLoss(rows, "aten::smooth_l1_loss", smoothL1);
  addLoss(rows, "aten::huber_loss", huber, 0);
  addLoss(rows, "aten::binary_cross_entropy_with_logits", binaryCrossEntropy, 1);
  addRows(rows, {"aten::cosine_similarity"}, buildCosineSimilarity);
}

}  // namespace tsfuser
