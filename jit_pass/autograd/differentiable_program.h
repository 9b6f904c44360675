#pragma once

#include "kernel_cache/program.h"

namespace tsfuser {

// A Program that takes arguments that need gradients. With grad mode on, such a call becomes one autograd node, whose
// backward is the derivative of the Fusion, and is itself differentiable. Other calls cost what a Program's do.
//
// A result needs gradients if a gradient can pass from it to such an argument; Op::Detach stops one. Views are taken
// after the node is recorded. A call is refused if it writes an argument that needs gradients, or one that backward
// reads, or writes values that need gradients.
class DifferentiableProgram : public Program {
 public:
  explicit DifferentiableProgram(BuildFunction build, Options options = Options());
};

}  // namespace tsfuser
