#pragma once

#include <memory>
#include <vector>

namespace tsfuser {

class Backward;
struct Launched;

// Makes an autograd node for each of `backwards` the history of its outputs in `call`, and saves in it what it needs.
void recordNodes(const std::vector<std::shared_ptr<Backward>>& backwards, const Launched& call);

// Checkpointing ends its recomputation early with a Python exception from the hook on its last saved tensor.
// TorchScript would turn that into an error, so a node swallows it and the program runs on. `dismiss` is asked whenever
// a hook has thrown: if that exception is the pending one, it clears it and returns true.
void setRecomputationStopFilter(bool (*dismiss)());

}  // namespace tsfuser
