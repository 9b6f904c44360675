#pragma once

namespace torch::jit {
struct Graph;
}

namespace tsfuser {

// Nothing crosses a change of grad mode. So where that keeps the program's meaning, this replaces a
// `with torch.no_grad():` block by its body, whose ops then take aliases without history of the tensors from outside.
void dissolveNoGradBlocks(torch::jit::Graph& graph);

}  // namespace tsfuser
