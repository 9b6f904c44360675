#pragma once

#include "fuser/autodiff/gradients.h"

namespace tsfuser {

// Divides `outputs`, which need gradients, into branches: the smallest sets that share no intermediate through which a
// gradient passes to `sources`. A source that is only viewed or cast is no intermediate, so two losses that use one
// weight are two branches.
std::vector<Tensors> findBranches(const Tensors& outputs, const Tensors& sources);

}  // namespace tsfuser
