#pragma once

#include <memory>

namespace tsfuser {

class Backward;
struct Launched;

// Makes one autograd node the history of a call's outputs, and saves in it what `backward` needs.
void recordNode(const std::shared_ptr<Backward>& backward, const Launched& call);

// Checkpointing ends its recomputation early with a Python exception from the hook on its last saved tensor.
// TorchScript would turn that into an error, so a node swallows it and the program runs on. `dismiss` is asked whenever
// a hook has thrown: if that exception is the pending one, it clears it and returns true.
void setRecomputationStopFilter(bool (*dismiss)());

}  // namespace tsfuser
