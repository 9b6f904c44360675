#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace tsfuser {

inline bool needsGradients(const c10::IValue& argument) {
  return argument.isTensor() && argument.toTensor().defined() && argument.toTensor().requires_grad();
}

// Whether autograd would record a call with these arguments.
inline bool recordsGradients(c10::ArrayRef<c10::IValue> arguments) {
  return c10::GradMode::is_enabled() && std::any_of(arguments.begin(), arguments.end(), needsGradients);
}

}  // namespace tsfuser
