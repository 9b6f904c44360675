#pragma once

#include <optional>

#include "fuser/index/index_context.h"

namespace tsfuser {

// Sets the node's numeric range from those of its operands.
void computeRange(IndexNode& node);

// Host expressions that bound `index` for all values of its variables, where there are any.
std::optional<Index> upperBound(const Index& index);
std::optional<Index> lowerBound(const Index& index);

// These are true only when the claim can be shown for all values. They record no guard.
bool isSurelyNegative(const Index& index);
bool isSurelyNonNegative(const Index& index);
// From 0 to below `extent`.
bool isSurelyWithin(const Index& index, const Index& extent);

}  // namespace tsfuser
