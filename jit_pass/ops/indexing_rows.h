#pragma once

// Parts of addIndexingRows.

#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {

void addScatterRows(OpRows& rows);
void addSearchingRows(OpRows& rows);

// scatter_reduce by "amax", "amin" or "prod", for which kernels have no atomics. It is a library step, on operands in
// their stored types. `source` has the sizes of `index`.
TensorView* scatterByLibrary(const Call& call, TensorView* base, int axis, TensorView* index, TensorView* source,
                             const std::string& reduction, bool includes_base);

}  // namespace tsfuser
