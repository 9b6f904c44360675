#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <mutex>
#include <vector>

namespace tsfuser {

// The answers to a question that a library step asks before it takes a short cut. Only the device can give an answer,
// so the host waits for each one once. Thread-safe.
class Findings {
 public:
  // The answer for the sizes of `operands` and for `settings`, which `ask` finds if it is not known yet. Nothing may
  // wait while a CUDA graph is being captured, so there an unknown answer is no.
  bool find(c10::ArrayRef<at::Tensor> operands, std::vector<int64_t> settings, const std::function<bool()>& ask);

 private:
  std::mutex mutex_;
  std::map<std::vector<int64_t>, bool> answers_;
};

}  // namespace tsfuser
