#pragma once

#include "jit_pass/builder/symbolic_value.h"

namespace torch::jit {
struct Node;
}

namespace tsfuser {

bool isAutocastOn(c10::DeviceType device);

// Casts the device tensors among `arguments` as autocast would before it ran `node`, if it is on for `device`.
void applyAutocast(const torch::jit::Node& node, c10::DeviceType device, std::vector<SymbolicValue>& arguments);

}  // namespace tsfuser
