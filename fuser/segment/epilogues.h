#pragma once

// A library can add a bias and a residual to a result, and rectify it, while that is still in registers. This
// *epilogue* saves a kernel, and a trip of the result through memory.

#include "fuser/ir/fusion.h"

namespace tsfuser::segment {

// Gives each ReLU that must be stored to the library step whose result it rectifies, if that step offers an epilogue.
void absorbEpilogues(Fusion& fusion);

}  // namespace tsfuser::segment
