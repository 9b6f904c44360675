#pragma once

#include "fuser/ir/data_type.h"
#include "fuser/ir/op.h"

namespace tsfuser {

// The value that leaves any other unchanged when `op` combines the two. Throws UserError if `op` cannot reduce.
Number reductionIdentity(Op op, DataType dtype);

}  // namespace tsfuser
