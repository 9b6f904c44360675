#pragma once

// The library steps that kernels of tsfuser's own can do. Those are in kernel_cache/builtin.

#include "kernel_cache/builtin/product_queue.h"
#include "kernel_cache/program/plan.h"

namespace tsfuser {

// Compiles the kernels that the variant's library steps may use, and gives them to those steps.
void addBuiltinKernels(Variant& variant);

// Whether PyTorch's settings let a product use TF32, which only cuBLAS does.
bool allowsTf32();

// The step as a product for a ProductQueue, but for its addresses, if it is one at the plan's sizes.
std::optional<SmallProduct> asSmallProduct(const Variant::LibraryStep& step, const Plan& plan, bool allows_tf32);

}  // namespace tsfuser
