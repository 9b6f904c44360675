#pragma once

#include "fuser/ops/term.h"

namespace tsfuser {

// As torch.searchsorted: where each of `values` belongs along the last axis of `sorted`, which has their type. It goes
// before the elements that equal it, or with `is_after_equals` after them. `sorted` is one vector for all values, or
// has the same leading axes as they have.
Term searchSorted(TensorView* sorted, TensorView* values, bool is_after_equals);

}  // namespace tsfuser
