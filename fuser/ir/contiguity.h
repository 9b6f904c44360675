#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tsfuser {

// One flag for each axis, nullopt exactly on broadcast and expanded axes. Any other axis is true when it is dense with
// the next such axis; the last is true when its stride is 1.
using Contiguity = std::vector<std::optional<bool>>;

// The flags of the axes in the order given.
Contiguity computeContiguity(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides);

// The axes from outermost in memory to innermost. Broadcast and expanded axes keep their places.
std::vector<int> computeStrideOrder(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides);

}  // namespace tsfuser
