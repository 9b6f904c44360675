#pragma once

// What the rows of library ops share.

#include "fuser/ir/library_call.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {

// The values of host expressions at the call at hand.
std::vector<int64_t> hintsOf(const Indices& values);
// The axes from the outermost in memory to the innermost. A broadcast is outermost, and an axis of size 1 is inside a
// longer one with the same stride.
std::vector<int> orderOf(c10::IntArrayRef sizes, c10::IntArrayRef strides);

// Argument `k` as an operand of a library step. Throws Unsupported for a tensor that PyTorch should handle itself.
Operand libraryOperand(const Call& call, size_t k);
// Its value, in its own dtype.
TensorView* storedValue(const Operand& tensor);

// Builds a library step that calls the op's own ATen function with the same arguments. Those that are not tensors are
// pinned. The op is run once on zeros, which shows whether eager raises, and the dtypes and layouts of its results.
// Such a step has no gradient, so it is refused if an operand needs one.
//
// `sizes` gives the sizes of one result for all calls, from those that it has at the call at hand.
using ResultSizes = std::function<Indices(c10::IntArrayRef present)>;
void giveAtenCall(Call& call, const ResultSizes& sizes);

// The matmul family, which addLibraryRows adds with the other library ops.
void addProductRows(OpRows& rows);
void addEinsumRows(OpRows& rows);

}  // namespace tsfuser
