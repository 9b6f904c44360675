#pragma once

#include <cstdint>

namespace tsfuser {

class TensorView;

// `axis` counted from the front. Throws UserError if a tensor of `rank` has no such axis.
int wrapAxis(int64_t axis, int rank);
// The same among `count` axes of `owner`, which the error names unless it is null.
int wrapAxis(int64_t axis, int count, const TensorView* owner);

}  // namespace tsfuser
