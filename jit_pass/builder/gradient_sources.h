#pragma once

#include "kernel_cache/definition.h"

namespace tsfuser {

// The inputs of the definition's Fusion whose arguments need gradients.
Tensors gradientSources(Definition& definition);

}  // namespace tsfuser
