#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <optional>
#include <vector>

namespace tsfuser {

// What a build needs to know of a call, for another thread and a later time. The caller may go on to change or free
// its arguments.
class CallCopy {
 public:
  // Only the tensors at `readable` are kept alive, and may be read. Every tensor is plain, and those that kernels take
  // are on `device`.
  CallCopy(c10::ArrayRef<c10::IValue> arguments, const std::vector<int>& readable, c10::Device device);

  // Calls `action` with arguments that have the same plan key as the caller's. This thread keeps the caller's modes.
  void lend(const std::function<void(c10::ArrayRef<c10::IValue>)>& action) const;

 private:
  std::vector<c10::IValue> arguments_;
  std::function<void()> set_modes_;
  std::optional<c10::Device> current_gpu_;
};

}  // namespace tsfuser
