#include "kernel_cache/program/replay/replay_cost.h"

#include "kernel_cache/program/replay/captured_plan.h"
#include "kernel_cache/program/step_cost.h"

namespace tsfuser {
namespace {

// The microseconds that the host takes to launch a graph.
constexpr double kGraphTime = 10;

size_t launchesToCopy(size_t count) {
  return (count + MemoryCopier::kCopiesPerLaunch - 1) / MemoryCopier::kCopiesPerLaunch;
}

}  // namespace

ReplayCost::ReplayCost(const Plan& plan, size_t argument_count) {
  for (size_t k = 0; k < plan.variant->steps.size(); ++k) {
    const StepCost step = costOfStep(plan, k);
    host_time_ += step.host_time;
    device_time_ += step.device_time;
  }
  for (const int64_t bytes : outputBytes(plan, argument_count)) {
    outputs_ += bytes > 0 ? 1 : 0;
    output_bytes_ += bytes;
  }
}

bool ReplayCost::pays(const Plan& plan, c10::ArrayRef<int> moving) const {
  int64_t copied = output_bytes_;
  for (const int argument : moving) {
    copied += plan.words[plan.spans + argument];
  }
  const auto launches = static_cast<double>(launchesToCopy(moving.size()) + launchesToCopy(outputs_));
  const double copy_time = launches * kLeastStepTime + timeToMove(2 * copied, *plan.variant->device);
  return std::max(kGraphTime + launches * kLaunchTime, device_time_ + copy_time) < host_time_;
}

}  // namespace tsfuser
