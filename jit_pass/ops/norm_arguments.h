#pragma once

// Eager's rules for the arguments of the norms, which their forward and backward rows share.

#include "fuser/ops/reductions.h"
#include "jit_pass/builder/call.h"

namespace tsfuser {

using Parameters = std::initializer_list<std::optional<Operand>>;

// Argument `k` as the axis of a softmax of `x`; none if `x` has rank 0.
Axes softmaxAxes(const Call& call, size_t k, const Operand& x);

// The length of `shape`, after checking that `x` ends with it and that `parameters` have it.
int normalisedRank(const Operand& x, const Indices& shape, Parameters parameters);
// Checks that `x` has channels and elements, and that `parameters` have one value for each channel.
void checkChannels(const Operand& x, Parameters parameters);

// The one dtype of `parameters`. It is that of `x`, or, if the op `mixes`, float32 beside a 16-bit float.
c10::ScalarType parameterType(const Operand& x, Parameters parameters, bool mixes);
// The dtype in which a norm returns its mean and inverse deviation.
c10::ScalarType statisticsType(const Call& call, const Operand& x, c10::ScalarType parameters);

}  // namespace tsfuser
