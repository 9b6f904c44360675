#include "jit_pass/ops/findings.h"

#include "kernel_cache/device.h"

namespace tsfuser {
namespace {

// Sizes may change without end, so the answers are forgotten when there are this many.
constexpr size_t kMostAnswers = 4096;

}  // namespace

bool Findings::find(c10::ArrayRef<at::Tensor> operands, std::vector<int64_t> settings,
                    const std::function<bool()>& ask) {
  std::vector<int64_t> key = std::move(settings);
  for (const at::Tensor& operand : operands) {
    key.insert(key.end(), operand.sizes().begin(), operand.sizes().end());
  }
  std::unique_lock<std::mutex> lock(mutex_);
  if (const auto found = answers_.find(key); found != answers_.end()) {
    return found->second;
  }
  lock.unlock();
  if (const Device* device = deviceFor(operands[0].device()); device == nullptr || device->isCapturing()) {
    return false;
  }
  const bool answer = ask();
  lock.lock();
  if (answers_.size() >= kMostAnswers) {
    answers_.clear();
  }
  return answers_[key] = answer;
}

}  // namespace tsfuser
