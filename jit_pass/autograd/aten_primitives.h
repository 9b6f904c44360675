#pragma once

#include <ATen/core/TensorBody.h>

#include "fuser/ir/op.h"

namespace tsfuser {

// One elementwise primitive, computed by ATen ops. The operands broadcast against one another, and the caller converts
// the result to the primitive's type. Autograd finds the same derivative for it as the primitive's own rule does.
//
// Op::Resolve is not taken, as its operand is an address.
at::Tensor applyWithAten(Op op, c10::ArrayRef<at::Tensor> operands);

}  // namespace tsfuser
