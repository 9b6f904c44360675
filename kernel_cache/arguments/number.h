#pragma once

#include <ATen/core/ivalue.h>

#include "fuser/ir/data_type.h"

namespace tsfuser {

// A number, or the one element of a host tensor.
Number toNumber(const c10::IValue& value);

}  // namespace tsfuser
