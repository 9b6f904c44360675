#pragma once

#include "jit_pass/builder/op_instance.h"
#include "jit_pass/builder/symbolic_value.h"

namespace tsfuser {

bool isAutocastOn(c10::DeviceType device);

// Casts the device tensors among `arguments` as autocast would before it ran `op`, if it is on for `device`.
void applyAutocast(const OpInstance& op, c10::DeviceType device, SymbolicValues& arguments);

}  // namespace tsfuser
