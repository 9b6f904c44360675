#pragma once

// The gradients of library ops other than products. Each is a further step, which calls the function that eager's
// backward pass would.

#include "jit_pass/ops/library_call.h"

namespace tsfuser {

bool isTransposedConvolution(const Call& call);
Differentiable differentiableConvolution(const Call& call);

// For an op on images that is linear in its one tensor. Its `backward` op takes a gradient, that tensor and the
// op's other arguments.
MakeDifferentiable linearWith(const char* backward);
// For pooling by the maximum. `forward`, or the op itself if that is null, also gives the places of the maxima, which
// `backward` takes as well.
MakeDifferentiable maximumWith(const char* forward, const char* backward);

// Builds scaled_dot_product_attention where its gradient is needed, or ends the group.
void giveDifferentiableAttention(Call& call);

}  // namespace tsfuser
