#pragma once

// Random numbers. Each depends on its source and its element's position alone, so it is the same under any schedule,
// and a backward kernel can draw it again.

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

// Philox's key and counter, as rank-0 Int64 tensors. The counter counts 32-bit words, as PyTorch's offset does, and
// each random op needs a multiple of 4 of its own.
struct RandomSource {
  TensorView* key;
  TensorView* counter;
};

// The elements are counted in the order of the dense `strides`, or row-major without them. Neighbours in that order
// share one call of Philox. 16-bit floats are drawn as Floats.

// From 0 to below 1.
Term uniform(const RandomSource& source, const Indices& sizes, DataType dtype, const Indices& strides = {});
// With mean 0 and deviation 1.
Term normal(const RandomSource& source, const Indices& sizes, DataType dtype, const Indices& strides = {});
// True with `probability`, which broadcasts to `sizes`.
Term bernoulli(const RandomSource& source, const Indices& sizes, const Term& probability, const Indices& strides = {});

}  // namespace tsfuser
