#pragma once

// Softmax and the norms. A weight, a bias or a running statistic may be null. Channels are axis 1.

#include "fuser/ops/reductions.h"

namespace tsfuser {

Term softmax(const Term& x, const Axes& axes);
Term logSoftmax(const Term& x, const Axes& axes);

// The statistics keep their axes, so they broadcast against the input.
struct Normalised {
  Term output;
  Term mean;
  Term variance;  // without Bessel's correction
  Term inverse_deviation;
};

// Over the last `rank` axes.
Normalised layerNorm(const Term& x, int rank, TensorView* weight, TensorView* bias, const Term& epsilon);
Term rmsNorm(const Term& x, int rank, TensorView* weight, const Term& epsilon);
// With the statistics of the batch.
Normalised batchNorm(const Term& x, TensorView* weight, TensorView* bias, const Term& epsilon, int channel_axis = 1);
// With a given mean and variance for each channel.
Normalised batchNormInference(const Term& x, TensorView* weight, TensorView* bias, const Term& mean,
                              const Term& variance, const Term& epsilon, int channel_axis = 1);
Normalised instanceNorm(const Term& x, TensorView* weight, TensorView* bias, const Term& epsilon);
// The statistics have an axis for the batch, one for the groups, and others of size 1.
// `is_channels_last` tells how `x` lies in memory, and decides only which sums the gradient is written in.
Normalised groupNorm(const Term& x, int64_t groups, TensorView* weight, TensorView* bias, const Term& epsilon,
                     bool is_channels_last = false);

// Every axis of `x` but `channel_axis`.
Axes axesBesideChannels(const Term& x, int channel_axis = 1);
// `values`, one for each channel, with broadcast axes up to the rank of `x`.
Term perChannel(const Term& values, const Term& x, int channel_axis = 1);

struct RunningStatistics {
  Term mean;
  Term variance;
};
// What the mean and variance of each channel become after batchNorm or instanceNorm of `x` gave `batch`.
RunningStatistics updateRunning(const RunningStatistics& running, const Term& x, const Normalised& batch,
                                const Term& momentum, int channel_axis = 1);

// The gradient of x in (x - mean) * inverse_deviation, where both are statistics of x over `axes`. `standard` is that
// result, and `gradient` is its gradient.
Term standardGradient(const Term& gradient, const Term& standard, const Term& inverse_deviation, const Axes& axes);

}  // namespace tsfuser
