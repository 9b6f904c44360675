#pragma once

// tsfuser::without_history(Tensor(a) self) -> Tensor(a)
//
// A tensor as an op under `torch.no_grad()` sees it: an alias that autograd does not follow. Unlike `detach`, it keeps
// a forward-mode tangent.

#include <ATen/core/symbol.h>

namespace tsfuser {

c10::Symbol withoutHistoryKind();

}  // namespace tsfuser
