#pragma once

// A Program takes and gives only real tensors. So a group passes each complex tensor as its view_as_real, which
// autograd differentiates, and one more argument or result tells which tensors those are.

#include <ATen/core/ivalue.h>

#include <optional>

#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser {

// These two are for a call.

// What to pass in place of `arguments`, if any of them is a complex tensor that kernels can take.
std::optional<std::vector<c10::IValue>> passAsReals(c10::ArrayRef<c10::IValue> arguments);
// Undoes giveAsReals, where the group has `count` results.
void restoreComplexResults(c10::SmallVectorImpl<c10::IValue>& results, size_t count);

// These two are for a build.

// Undoes passAsReals, where the group has `count` inputs.
SymbolicValues restoreComplexArguments(SymbolicValues arguments, size_t count);
// What to return in place of `results`.
SymbolicValues giveAsReals(Definition& definition, SymbolicValues results);

}  // namespace tsfuser
