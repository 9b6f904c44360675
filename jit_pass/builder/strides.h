#pragma once

// Eager's rules for the strides of a result.

#include <c10/core/MemoryFormat.h>

#include "fuser/ir/layout.h"
#include "jit_pass/builder/operand.h"

namespace tsfuser {

// `format` is not Preserve. Throws UserError if it does not fit the rank.
Indices formatStrides(const Indices& sizes, c10::MemoryFormat format = c10::MemoryFormat::Contiguous);
// What TensorIterator gives a result of `sizes`: the first operand that tells two axes apart orders them.
Indices elementwiseStrides(const Indices& sizes, const Operands& operands);
// The same, from each operand's strides along the result's axes, with 0 where it is broadcast.
Indices iteratorStrides(const Indices& sizes, const std::vector<Indices>& operand_strides);
// What empty_like gives.
Indices likeStrides(const Operand& tensor, c10::MemoryFormat format = c10::MemoryFormat::Preserve);

bool isContiguous(const Operand& tensor, c10::MemoryFormat format = c10::MemoryFormat::Contiguous);
// Whether its elements fill a stretch of memory, each once, in some order of the axes.
bool isDense(const Operand& tensor);
// As Tensor::suggest_memory_format.
c10::MemoryFormat suggestedFormat(const Operand& tensor);
// The strides with which `view` would give `tensor` the shape `sizes`, or nullopt where `reshape` must copy.
std::optional<Indices> viewStrides(const Operand& tensor, const Indices& sizes);

}  // namespace tsfuser
