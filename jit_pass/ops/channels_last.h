#pragma once

// cuDNN's kernels for tensor cores take images with their channels innermost, in whole vectors. Given anything else, it
// first copies both operands, and may choose a slower kernel. The generated kernels that make an image can store it in
// that layout at no cost, so a step asks for it, whatever eager's layout is.

#include "fuser/ops/windows.h"
#include "jit_pass/builder/call.h"

namespace tsfuser {

// Whether the convolution `call` should run with its channels innermost.
bool suitsChannelsLast(const Call& call);

// Gives its result, without a bias, from such a step. Eager accepts the arguments, and `windows` describe them.
TensorView* convolveChannelsLast(Call& call, const Windows& windows);

}  // namespace tsfuser
