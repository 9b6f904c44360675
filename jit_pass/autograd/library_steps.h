#pragma once

#include "jit_pass/builder/symbolic_value.h"
#include "jit_pass/lifetimes.h"

namespace tsfuser {

// One autograd node hides what is inside it. This throws Unsupported for a call that records gradients if its library
// steps would hide something that smaller groups show:
//
// - a result that the caller may get and that is used by or after a library step, whose gradient would then lack those
//   uses;
// - more trained parameters than one bucket of DistributedDataParallel, whose reduction could then not overlap with
//   the rest of backward.
//
// An op that gave one of `library_results` counts as a step even if it became generated code, so that the gradients
// which a caller can see do not depend on the cost model.
void checkLibraryStepsMayBeHidden(Definition& definition, const SymbolicValues& results, const Tensors& library_results,
                                  const Lifetimes& lifetimes);

}  // namespace tsfuser
