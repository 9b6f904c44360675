#pragma once

#include "fuser/index/index.h"

namespace tsfuser::cost {

// Whether a kernel has at most `limit` points, for a choice that is right either way. The answer is guarded. But a
// count that follows from several sizes, such as a batch and a length, scatters widely from call to call, and each
// limit that it crossed would cost a variant. So its guard is loose: a large kernel serves small calls too, and a small
// kernel serves up to 8 times the limit.
bool hasFewPoints(const Index& points, int64_t limit);

}  // namespace tsfuser::cost
