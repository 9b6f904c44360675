#pragma once

#include "jit_pass/builder/symbolic_value.h"
#include "jit_pass/lifetimes.h"

namespace tsfuser {

// One autograd node hides what is inside it. These two functions are for calls that record gradients, and find what
// smaller groups would show. An op that gave one of `library_results`, which are in the order of the program, counts as
// a step even if it became generated code. So what a caller can see does not depend on the cost model.

// The places among `library_results` at which to end the group, so that no node has more trained parameters than two
// buckets of DistributedDataParallel. Their reduction can then overlap with the rest of backward.
std::vector<size_t> findBucketEnds(Definition& definition, const Tensors& library_results);

// Throws Unsupported if a result that the caller may get is used by or after a library step. Its gradient would lack
// those uses.
void checkLibraryStepsMayBeHidden(Definition& definition, const SymbolicValues& results, const Tensors& library_results,
                                  const Lifetimes& lifetimes);

}  // namespace tsfuser
