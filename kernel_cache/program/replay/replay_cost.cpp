#include "kernel_cache/program/replay/replay_cost.h"

#include "kernel_cache/program/replay/captured_plan.h"

namespace tsfuser {
namespace {

// Microseconds of the host.
constexpr double kLaunchTime = 3;
constexpr double kLibraryTime = 10;
constexpr double kGraphTime = 10;
// The microseconds of the device that even the smallest step takes.
constexpr double kLeastStepTime = 1;
// The bytes that a GPU moves in a microsecond, for each of its multiprocessors.
constexpr double kBandwidth = 20e3;

double bytesOf(const std::vector<Variant::LibraryTensor>& tensors, const Plan& plan) {
  double total = 0;
  for (const Variant::LibraryTensor& tensor : tensors) {
    auto bytes = static_cast<double>(c10::elementSize(tensor.dtype));
    for (const Variant::Slot size : tensor.sizes) {
      bytes *= static_cast<double>(plan.words[size]);
    }
    total += bytes;
  }
  return total;
}

size_t launchesToCopy(size_t count) {
  return (count + MemoryCopier::kCopiesPerLaunch - 1) / MemoryCopier::kCopiesPerLaunch;
}

}  // namespace

ReplayCost::ReplayCost(const Plan& plan, size_t argument_count)
    : bytes_per_microsecond_(kBandwidth * static_cast<double>(plan.variant->device->properties().multiprocessors)) {
  const Variant& variant = *plan.variant;
  const auto addStep = [&](double host_time, double bytes) {
    host_time_ += host_time;
    device_time_ += kLeastStepTime + bytes / bytes_per_microsecond_;
  };
  for (size_t k = 0; k < variant.kernels.size(); ++k) {
    if (!plan.launches[k].is_empty) {
      addStep(kLaunchTime, static_cast<double>(plan.words[variant.kernels[k].bytes_moved]));
    }
  }
  for (const Variant::LibraryStep& step : variant.library_steps) {
    addStep(kLibraryTime, bytesOf(step.operands, plan) + bytesOf(step.results, plan));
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
  const double copy_time = launches * kLeastStepTime + 2 * static_cast<double>(copied) / bytes_per_microsecond_;
  return std::max(kGraphTime + launches * kLaunchTime, device_time_ + copy_time) < host_time_;
}

}  // namespace tsfuser
