#pragma once

// The two operators that stand for a carved subgraph. Both take its text, then its inputs.
//
//   tsfuser::group(str program, ...) -> Tensor[]
//       It only makes fresh tensors, so TorchScript may move or drop it.
//   tsfuser::impure_group(str program, ...) -> (Tensor[], Any[])
//       It may also write, raise, draw random numbers, or return views and values that are not tensors.
//
// The subgraph's outputs are the tensors, then the other values.

#include <ATen/core/symbol.h>

namespace torch::jit {
struct Node;
}

namespace tsfuser {

c10::Symbol groupKind(bool is_pure);
bool isGroup(const torch::jit::Node* node);

}  // namespace tsfuser
