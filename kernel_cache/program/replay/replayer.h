#pragma once

#include "kernel_cache/program/run_steps.h"

namespace tsfuser {

// With fewer steps, the launches of a replay cost the host as much as the steps do.
constexpr size_t kLeastStepsToReplay = 4;

// Does what runSteps does. A plan that keeps coming back and is bound by the host is captured as a graph, and from then
// on replayed.
void runOrReplaySteps(const Plan& plan, CallMemory& call);

}  // namespace tsfuser
