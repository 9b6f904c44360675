#pragma once

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// An inlined node points to the functions that it came from, and the interpreter asks those for their names when it
// makes a traceback. A frozen module does not keep them alive. This points the nodes to stand-ins that last.
void detachCallStacks(torch::jit::Graph& graph);

}  // namespace tsfuser
