#pragma once

// Whether a tensor is better stored than computed again by each loop nest that needs it.

#include "fuser/segment/nest_plan.h"
#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {

// The demands of one loop nest on one tensor.
struct Reader {
  NestPlan* nest = nullptr;
  // The length of the longest chain of nests that wait for this one; 0 for a result. Nests of one level can share a
  // kernel, and then their work.
  int level = 0;
  Demands demands;
  bool is_by_components = false;  // whether the nest stores its tensor by components
};

using Readers = std::vector<Reader>;

// Whether `reader` takes one element of a tensor of `extents` at each of its points, and each of them once.
bool readsEachOnce(const Reader& reader, const Indices& extents);

// Why computing the tensor in all its readers would make too much code (see limits.h), or null.
const char* exceedsCodeLimits(const TensorView& tensor, const WorkEstimate& work, const Readers& readers,
                              int64_t most_accumulator_bytes);

// Whether the cost model prefers storing the tensor. One that `is_returned` is written in any case. `overhead` is
// the cost of the launch and the buffer that storing it would add.
bool isCheaperToStore(const TensorView& tensor, const WorkEstimate& work, const Readers& readers, bool is_returned,
                      double overhead);

// Whether `tensor` is a stencil that is faster in tiles, and with a kernel of its own, than within a reduction.
bool needsTiles(const TensorView& tensor, const WorkEstimate& work, const Readers& readers);

// Whether computing `tensor` again, after its `first` readers have, would make small kernels longer. Each takes as long
// as one of its threads does, so no arithmetic hides behind its memory traffic.
bool lengthensSmallKernels(const TensorView& tensor, const WorkEstimate& work, const Readers& first);

}  // namespace tsfuser::segment
