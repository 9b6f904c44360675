#pragma once

#include "kernel_cache/program/run_steps.h"

namespace tsfuser {

// With fewer steps, the launches of a replay cost the host as much as the steps do.
constexpr size_t kLeastStepsToReplay = 4;

// Does what runSteps does. A plan that keeps coming back and is bound by the host is captured as a graph, and from then
// on replayed.
void runOrReplaySteps(const Plan& plan, CallMemory& call);

// What a graph may hold of a call: addresses of arguments, scalars, and the libraries' settings.
using CallValues = c10::SmallVector<uint64_t, 256>;
// The words of the Fusion's inputs come first.
CallValues valuesOf(const Plan& plan, const CallMemory& call);

// Why calls like `call` would not be replayed, if those of its values that `moves` marks kept changing. Null if they
// would be.
const char* obstacleToReplay(const Plan& plan, const CallMemory& call, const std::vector<bool>& moves);

}  // namespace tsfuser
