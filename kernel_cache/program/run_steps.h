#pragma once

#include "kernel_cache/program/plan.h"

namespace tsfuser {

class GraphArena;

using Words = c10::SmallVector<uint64_t, 64>;
using Allocations = c10::SmallVector<at::Tensor, 8>;

// The memory that the steps of one call work on.
struct CallMemory {
  c10::ArrayRef<c10::IValue> arguments;
  // Those that a library step makes are undefined until it has run.
  Allocations allocations;
  // The table that Variant::Patch describes. The words of the inputs and of the defined outputs are filled in.
  Words words;
  // Set if the steps are being captured, and so do not run now.
  GraphArena* capturing = nullptr;
};

inline uint64_t toWord(const void* address) {
  return reinterpret_cast<uintptr_t>(address);
}

// Whether somebody wants to hear of each launch.
inline bool reportsLaunches(const Variant& variant) {
  return variant.dumps_launches || variant.dumps_bandwidth || LaunchLog::active();
}

// Queues the plan's kernels and library steps on the current stream. A scratch buffer comes from PyTorch's allocator
// just before the first step that needs it, and goes back after the last.
void runSteps(const Plan& plan, CallMemory& memory);

// The function of the library step that has raised a c10::Error on this thread since the last such question, or null.
// It is kept beside the error, which thus reaches the caller with its own type.
std::shared_ptr<const LibraryFunction> takeFailedFunction();

}  // namespace tsfuser
