#pragma once

// The library steps that a RowQueue can do.

#include "kernel_cache/builtin/row_queue.h"
#include "kernel_cache/program/plan.h"

namespace tsfuser {

// The kernel for the step, if that is such a product at the sizes of the build.
std::shared_ptr<const RowKernel> rowKernelFor(const LibraryStep& step, Device& device);

// The step, which has a kernel, at the plan's sizes and without its addresses. None if its factors lie otherwise.
std::optional<RowProduct> asRowProduct(const Variant::LibraryStep& step, const Plan& plan);

}  // namespace tsfuser
