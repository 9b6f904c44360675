#pragma once

#include "fuser/compile.h"

namespace tsfuser {

// As compileFusion. What it makes of a large Fusion is kept in the disk cache, for later processes to read.
Compilation compileOrRecall(Fusion& fusion, const CompileOptions& options);

}  // namespace tsfuser
