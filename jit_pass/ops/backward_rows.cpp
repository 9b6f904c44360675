// The ops that only the backward halves of TorchScript's differentiable graphs use.

#include "fuser/ops/activations.h"
#include "fuser/ops/normalisations.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/norm_arguments.h"

namespace tsfuser {
namespace {

void buildSumToSize(Call& call) {
  if (call.isNone(1)) {
    return call.give(call.argument(0));
  }
  const Operand x = call.tensor(0);
  Indices sizes;
  for (const Index& size : call.indices(1)) {
    sizes.push_back(settleSize(size));
  }
  TSFUSER_CHECK(sameSizes(broadcastSizes(x.sizes(), sizes), x.sizes()), "a tensor is summed to a larger size");
  if (x.rank() > 0 && sameSizes(sizes, x.sizes())) {
    return call.give(x);
  }
  const c10::ScalarType dtype = c10::isFloatingType(x.dtype()) ? x.dtype() : c10::kLong;
  call.giveContiguous(sumToSize(x.as(dtype), sizes), dtype);
}

// The sum of two gradients, either of which may be undefined.
void buildGradientSum(Call& call) {
  if (call.isNone(0) && call.isNone(1)) {
    return call.giveUndefined();
  }
  if (call.isNone(0) || call.isNone(1)) {
    return call.give(call.argument(call.isNone(0) ? 1 : 0));
  }
  const Arguments a(call, Types::Any, 0, 2);
  a.give(a[0] + a[1]);
}

Term geluGradient(const Arguments& a) {
  const std::string form = a.call().text(2);
  TSFUSER_CHECK(form == "none" || form == "tanh", "gelu has no approximation {}", form);
  return a[0] * (form == "none" ? geluSlope(a[1]) : geluTanhSlope(a[1]));
}

void buildDropoutGradient(Call& call) {
  const Arguments a(call, Types::Floating, 0, 2);
  TSFUSER_SUPPORT(call.tensor(1).dtype() == c10::kBool && sameSizes(call.tensor(0).sizes(), call.tensor(1).sizes()),
                  "this is not the mask of a dropout");
  a.give(a[0] * where(call.tensor(1).value(), a[2], 0));
}

// Arguments: the gradient, the result, the axis and the input's dtype.
auto softmaxGradient(Term (*formula)(const Term&, const Term&, const Axes&)) {
  return [formula](Call& call) {
    const Operand gradient = call.tensor(0);
    const Operand result = call.tensor(1);
    checkAlike(gradient, result, "the gradient and the result");
    const c10::ScalarType own = admit(gradient.dtype(), Types::Floating);
    const c10::ScalarType dtype = call.dtypeOr(3, own);
    TSFUSER_SUPPORT(dtype == own || (isCuda(call, gradient) && own == c10::kFloat && dtype == c10::kHalf),
                    "a softmax changed its input's dtype");
    call.giveContiguous(formula(gradient.value(), result.value(), softmaxAxes(call, 2, result)), dtype);
  };
}

void buildLayerNormGradients(Call& call) {
  const Operand gradient = call.tensor(0);
  const Operand x = call.tensor(1);
  const std::optional<Operand> weight = call.optionalTensor(5);
  const std::optional<Operand> bias = call.optionalTensor(6);
  checkAlike(gradient, x, "the gradient and the input");
  const int rank = normalisedRank(x, call.indices(2), {weight, bias});
  const c10::ScalarType parameters = parameterType(x, {weight, bias}, !isCuda(call, x));
  const c10::List<bool> wanted = call.pinned(7).toBoolList();
  TSFUSER_CHECK(wanted.size() == 3 && (weight || !wanted[1]) && (bias || !wanted[2]), "a parameter is missing");

  Indices kept = x.sizes();
  std::fill(kept.end() - rank, kept.end(), 1);
  const auto statistic = [&](size_t k) {
    TSFUSER_SUPPORT(sameSizes(call.tensor(k).sizes(), kept), "a saved statistic has an unusual shape");
    return Term(cast(call.tensor(k).value(), computeTypeOf(x.dtype())));
  };
  const Term g = gradient.value();
  const Term scale = statistic(4);
  const Term standard = (x.value() - statistic(3)) * scale;
  const Indices shape(x.sizes().end() - rank, x.sizes().end());
  const Terms gradients{
      standardGradient(weight ? g * weight->value() : g, standard, scale, axesFrom(g, x.rank() - rank)),
      sumToSize(g * standard, shape), sumToSize(g, shape)};
  for (size_t k = 0; k < gradients.size(); ++k) {
    wanted[k] ? call.giveContiguous(gradients[k], k == 0 ? x.dtype() : parameters) : call.giveUndefined();
  }
}

// Whichever kernel ran forward, it saved the mean and the inverse deviation. The weight is followed by the running
// statistics, the saved ones, the mode, epsilon and the gradients that are wanted.
void giveBatchNormGradients(Call& call, size_t gradient_at, size_t weight_at) {
  const Operand x = call.tensor(1);
  const Operand gradient = call.tensor(gradient_at);
  const std::optional<Operand> weight = call.optionalTensor(weight_at);
  const bool uses_batch = call.flag(weight_at + 5);
  const Operand centre = call.tensor(weight_at + (uses_batch ? 3 : 1));
  const Operand spread = call.tensor(weight_at + (uses_batch ? 4 : 2));
  checkAlike(gradient, x, "the gradient and the input");
  checkChannels(x, {weight, centre, spread});
  const c10::ScalarType parameters = parameterType(x, {weight, call.optionalTensor(weight_at + 1)}, true);
  const c10::List<bool> wanted = call.pinned(weight_at + 7).toBoolList();
  TSFUSER_SUPPORT(wanted.size() == 3 && (weight || (!wanted[1] && !wanted[2])), "the weight is missing");

  const Term g = gradient.value();
  const auto statistic = [&](const Operand& values) { return perChannel(cast(values.value(), g.dtype()), g); };
  const Term scale =
      uses_batch ? statistic(spread) : rsqrt(statistic(spread) + call.operand(weight_at + 6).as(x.dtype()));
  const Term gain = weight ? scale * statistic(*weight) : scale;
  const Term standard = (x.value() - statistic(centre)) * scale;
  const Axes axes = axesBesideChannels(g);
  if (wanted[0]) {
    call.giveLike(uses_batch ? standardGradient(g, standard, gain, axes) : g * gain, x.dtype(), x, suggestedFormat(x));
  } else {
    call.giveUndefined();
  }
  wanted[1] ? call.giveContiguous(sum(g * standard, axes), parameters) : call.giveUndefined();
  wanted[2] ? call.giveContiguous(sum(g, axes), parameters) : call.giveUndefined();
}

}  // namespace

void addBackwardRows(OpRows& rows) {
  rows.push_back({"aten::_grad_sum_to_size", OpKind::View, buildSumToSize});
  rows.push_back({"aten::sum_to_size", OpKind::View, buildSumToSize});
  rows.push_back({"prim::AutogradAdd", OpKind::View, buildGradientSum});
  addFormula(rows, {"aten::gelu_backward"}, Types::Floating, 2, geluGradient);
  addRows(rows, {"aten::native_dropout_backward"}, buildDropoutGradient);
  addRows(rows, {"aten::_softmax_backward_data"}, softmaxGradient([](const Term& g, const Term& y, const Axes& axes) {
            return y * (g - sum(g * y, axes, true));
          }));
  addRows(
      rows, {"aten::_log_softmax_backward_data"},
      softmaxGradient([](const Term& g, const Term& y, const Axes& axes) { return g - exp(y) * sum(g, axes, true); }));
  addRows(rows, {"aten::native_layer_norm_backward"}, buildLayerNormGradients);
  addRows(rows, {"aten::_batch_norm_impl_index_backward"}, [](Call& call) { giveBatchNormGradients(call, 2, 3); });
  addRows(rows, {"aten::native_batch_norm_backward"}, [](Call& call) { giveBatchNormGradients(call, 0, 2); });
}

}  // namespace tsfuser
