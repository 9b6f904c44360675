#pragma once

#include "fuser/index/index.h"

namespace tsfuser::cost {

// Whether generated code beats a library step, for a scan along `rows` rows of `length`. The answer is guarded.
bool isWorthGeneratingScan(const Index& rows, const Index& length);

}  // namespace tsfuser::cost
