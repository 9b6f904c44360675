#pragma once

// The emulator's device is the CPU, so host code could read a device tensor there, and crash only on a GPU. Under the
// option `separate_memory`, the code that builds a program is shown stand-ins for such tensors, which it cannot read.

#include <ATen/core/Tensor.h>

namespace tsfuser {

// A tensor with the type, layout, alignment and flags of the dense CPU tensor `tensor`, at an address that is never
// mapped. Reading an element ends the process with SIGSEGV, as reading a GPU's memory does.
at::Tensor inSeparateMemory(const at::Tensor& tensor);

bool isInSeparateMemory(const at::Tensor& tensor);

}  // namespace tsfuser
