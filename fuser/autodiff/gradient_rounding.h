#pragma once

// Gradients of 16-bit floats are computed as Floats. That of a residual is needed again after library steps, so a
// kernel stores it. It is rounded as in eager, and then takes half the bytes.

#include "fuser/ir/fusion.h"

namespace tsfuser {

// The whole `gradient` of `tensor`. It is rounded if `tensor` is stored in 16 bits and also goes on to further work.
TensorView* roundedAtBranch(TensorView* gradient, const TensorView& tensor);

// `local`, which an elementwise op makes of `gradient`. If it only masks one that was rounded, it is marked as rounded
// too, which changes no value.
TensorView* keepingRounded(TensorView* local, const TensorView* gradient);

}  // namespace tsfuser
