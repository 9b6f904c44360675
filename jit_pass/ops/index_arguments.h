#pragma once

// How the rows of gathers and scatters read their indices.

#include "jit_pass/builder/call.h"

namespace tsfuser {

// Nullopt for an axis that is taken whole.
using AxisIndices = std::vector<std::optional<Operand>>;

Operand indexAt(const Call& call, size_t k);
// The index of index_select and index_add, with rank 1.
TensorView* vectorAt(const Call& call, size_t k);
// Argument 1, as an axis of `x`.
int indexedAxis(const Call& call, const Operand& x);

// The list in `x[indices]`.
AxisIndices axisIndicesAt(const Call& call, size_t k);
// Their values, with null for an axis that is taken whole. A mask among them ends the group.
Tensors integerIndices(const AxisIndices& indices);

}  // namespace tsfuser
