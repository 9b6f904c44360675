#pragma once

#include "jit_pass/lifetimes.h"
#include "kernel_cache/program.h"

namespace tsfuser {

// A Program that takes arguments that need gradients. With grad mode on, such a call records autograd nodes, usually
// one, whose backward is the derivative of the Fusion, and is itself differentiable. Other calls cost what a Program's
// do. `lifetimes` tells which arguments and results may be saved for backward.
//
// A result needs gradients if a gradient can pass from it to such an argument; Op::Detach stops one. Views are taken
// after the nodes are recorded. A call is refused if it writes an argument that needs gradients, or writes values that
// need gradients.
class DifferentiableProgram : public Program {
 public:
  DifferentiableProgram(BuildFunction build, Lifetimes lifetimes, Options options = Options());
};

}  // namespace tsfuser
