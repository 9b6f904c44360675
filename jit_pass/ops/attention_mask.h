#pragma once

#include "jit_pass/builder/call.h"

namespace tsfuser {

// At each call, PyTorch's attention turns a Bool mask into scores to add, and pads rows that are not aligned. This
// builds a step whose mask generated code has prepared so, once for all the steps that have the same one. Its result
// has `sizes`. Returns false, and gives nothing, if the mask is of an unusual kind, or needs no such work and cannot be
// found to be causal.
bool giveAttentionWithPreparedMask(Call& call, const Indices& sizes);

}  // namespace tsfuser
