#pragma once

#include <functional>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// Ops compare only constant sizes. This throws UserError unless the others fit too, between `tensor` and the operands
// of its definition, once `translate` has given each its value for the call at hand.
void checkOperandSizes(const TensorView& tensor, const std::function<Index(const Index&)>& translate);

// Copies `from` with its schedule into `into`, and returns the copies of its outputs, which are not yet outputs there.
// `inputs` are tensors of `into` that stand for the inputs of `from`, and give them their sizes and strides. Throws
// UserError, naming the input or tensor and the axis, where those sizes do not fit.
Tensors cloneInto(const Fusion& from, Fusion& into, const Tensors& inputs);

// Adds inputs like those of `from` to `into`, and returns them. Sizes that its ops require to be equal become one.
Tensors cloneInputs(const Fusion& from, Fusion& into);

}  // namespace tsfuser
