#pragma once

#include <cstdint>
#include <functional>

namespace tsfuser {

// The modes of this thread and process that a build may depend on: grad and inference mode, autocast and its dtypes,
// the default dtype, deterministic algorithms, and isDispatchIntercepted.
uint64_t modesWord();
// A function that gives any thread those of them that this thread has now.
std::function<void()> captureThreadModes();

// Whether something must see each op that runs: the tracer, a TorchDispatchMode, a functorch transform.
bool isDispatchIntercepted();

bool wantsDeterminism();

}  // namespace tsfuser
