#pragma once

// Copies of whole Fusions, for the sizes of one call.

#include "fuser/ir/copier.h"

namespace tsfuser {

// Copies `from` with its schedule into `into`, and returns the copies of its outputs, which are not yet outputs there.
// `inputs` are tensors of `into` that stand for the inputs of `from`, and give them their sizes and strides. Throws
// UserError, naming the input or tensor and the axis, where those sizes do not fit.
Tensors cloneInto(const Fusion& from, Fusion& into, const Tensors& inputs);

// Adds inputs like those of `from` to `into`, and returns them. Sizes that its ops require to be equal become one.
Tensors cloneInputs(const Fusion& from, Fusion& into);

}  // namespace tsfuser
