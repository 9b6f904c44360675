#include "fuser/ops/normalisations.h"

#include "fuser/error.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// Softmax does not depend on the shift, so no gradient needs to pass through the maximum.
Term shiftedByMaximum(const Term& x, const Axes& axes) {
  const Term value = convert(x, commonFloatingType({x}));
  return value - detach(max(value, axes, true));
}

Term affine(Term x, TensorView* weight, TensorView* bias) {
  x = weight != nullptr ? x * weight : x;
  return bias != nullptr ? x + bias : x;
}

Normalised standardise(const Term& x, const Axes& axes, const Term& epsilon, TensorView* weight, TensorView* bias) {
  const Moments moments = varianceMean(x, axes, 0, true);
  const Term scale = rsqrt(moments.variance + epsilon);
  return {affine((x - moments.mean) * scale, weight, bias), moments.mean, moments.variance, scale};
}

// The same, where many elements share a weight and a bias. Everything that passes a gradient is folded into one gain
// and one offset, so that the backward pass takes two sums over the elements in place of four.
Normalised standardiseChannels(const Term& x, const Axes& axes, const Term& epsilon, TensorView* weight,
                               TensorView* bias) {
  const Moments moments = varianceMean(x, axes, 0, true);
  const Term scale = rsqrt(moments.variance + epsilon);
  const Term gain = affine(scale, weight, nullptr);
  const Term offset = affine(-(moments.drift * gain), nullptr, bias);
  return {(x - moments.centre) * gain + offset, moments.mean, moments.variance, scale};
}

TensorView* optionalPerChannel(TensorView* values, const Term& x, int channel_axis = 1) {
  return values != nullptr ? perChannel(values, x, channel_axis).tensor() : nullptr;
}

Axes lastAxes(const Term& x, int rank) {
  TSFUSER_CHECK(rank >= 0 && rank <= x->rank(), "cannot normalise {} axes of {}, which has {}", rank, x->name(),
                x->rank());
  return axesFrom(x, x->rank() - rank);
}

}  // namespace

Term softmax(const Term& x, const Axes& axes) {
  const Term weights = exp(shiftedByMaximum(x, axes));
  return weights * reciprocal(sum(weights, axes, true));
}

Term logSoftmax(const Term& x, const Axes& axes) {
  const Term shifted = shiftedByMaximum(x, axes);
  return shifted - log(sum(exp(shifted), axes, true));
}

Normalised layerNorm(const Term& x, int rank, TensorView* weight, TensorView* bias, const Term& epsilon) {
  return standardise(x, lastAxes(x, rank), epsilon, weight, bias);
}

Term rmsNorm(const Term& x, int rank, TensorView* weight, const Term& epsilon) {
  return affine(x * rsqrt(mean(square(x), lastAxes(x, rank), true) + epsilon), weight, nullptr);
}

Normalised batchNorm(const Term& x, TensorView* weight, TensorView* bias, const Term& epsilon, int channel_axis) {
  return standardiseChannels(x, axesBesideChannels(x, channel_axis), epsilon,
                             optionalPerChannel(weight, x, channel_axis), optionalPerChannel(bias, x, channel_axis));
}

Normalised batchNormInference(const Term& x, TensorView* weight, TensorView* bias, const Term& mean,
                              const Term& variance, const Term& epsilon, int channel_axis) {
  const Term centre = perChannel(mean, x, channel_axis);
  const Term spread = perChannel(variance, x, channel_axis);
  const Term scale = rsqrt(spread + epsilon);
  const Term gain = affine(scale, optionalPerChannel(weight, x, channel_axis), nullptr);
  return {affine(x - centre, gain, optionalPerChannel(bias, x, channel_axis)), centre, spread, scale};
}

Normalised instanceNorm(const Term& x, TensorView* weight, TensorView* bias, const Term& epsilon) {
  return standardiseChannels(x, axesFrom(x, 2), epsilon, optionalPerChannel(weight, x), optionalPerChannel(bias, x));
}

Normalised groupNorm(const Term& x, int64_t groups, TensorView* weight, TensorView* bias, const Term& epsilon,
                     bool is_channels_last) {
  const Indices sizes = x->sizes();
  TSFUSER_CHECK(sizes.size() >= 2 && groups > 0 && holds(equal(sizes[1] % groups, 0)),
                "the channels of {} do not fall into {} groups", x->name(), groups);
  const Index members = settleSize(sizes[1] / groups);
  Indices split = sizes;
  split[1] = members;
  split.insert(split.begin() + 1, groups);
  const Term grouped = reshape(x, split);

  Indices per_member(sizes.size(), 1);
  per_member[0] = groups;
  per_member[1] = members;
  const auto byGroup = [&](TensorView* values) { return values != nullptr ? reshape(values, per_member) : nullptr; };
  // Where a group is one run of memory, one kernel holds it and takes the sums over all its channels at once.
  const Normalised norm = (is_channels_last ? standardiseChannels : standardise)(grouped, axesFrom(grouped, 2), epsilon,
                                                                                 byGroup(weight), byGroup(bias));
  return {reshape(norm.output, sizes), norm.mean, norm.variance, norm.inverse_deviation};
}

Axes axesBesideChannels(const Term& x, int channel_axis) {
  Axes axes = axesFrom(x);
  axes.erase(axes.begin() + wrapAxis(channel_axis, x->rank()));
  return axes;
}

Term perChannel(const Term& values, const Term& x, int channel_axis) {
  TSFUSER_CHECK(values->rank() == 1, "{} has rank {}, and not one value for each channel", values->name(),
                values->rank());
  return restoreAxes(values, axesBesideChannels(x, channel_axis));
}

RunningStatistics updateRunning(const RunningStatistics& running, const Term& x, const Normalised& batch,
                                const Term& momentum, int channel_axis) {
  // An instance norm has statistics for each sample, which are averaged.
  const Axes axes = axesBesideChannels(x, channel_axis);
  const DataType dtype = batch.mean.dtype();
  const Term count = indexValue(reducedCount(x, axes), dtype) / indexValue(reducedCount(batch.mean, axes), dtype);
  const Term rate = convert(momentum, dtype);
  const auto blend = [&](const Term& old, const Term& fresh) {
    const bool is_per_channel = reducedCount(fresh, axes) == 1;
    return detach((1 - rate) * old + rate * (is_per_channel ? Term(squeeze(fresh, axes)) : mean(fresh, axes)));
  };
  return {blend(running.mean, batch.mean), blend(running.variance, batch.variance * (count / (count - 1)))};
}

Term standardGradient(const Term& gradient, const Term& standard, const Term& inverse_deviation, const Axes& axes) {
  return (gradient - mean(gradient, axes, true) - standard * mean(gradient * standard, axes, true)) * inverse_deviation;
}

}  // namespace tsfuser
