#include "kernel_cache/program/step_cost.h"

#include "kernel_cache/program/builtin_steps.h"

namespace tsfuser {
namespace {

// The bytes that a GPU moves in a microsecond, for each of its multiprocessors.
constexpr double kBandwidth = 20e3;
// The microseconds that the host takes to allocate the result of a small product, and to launch it.
constexpr double kSmallProductTime = 5;

int64_t bytesOf(const std::vector<Variant::LibraryTensor>& tensors, const Plan& plan) {
  int64_t total = 0;
  for (const Variant::LibraryTensor& tensor : tensors) {
    auto bytes = static_cast<int64_t>(c10::elementSize(tensor.dtype));
    for (const Variant::Slot size : tensor.sizes) {
      bytes *= plan.words[size];
    }
    total += bytes;
  }
  return total;
}

}  // namespace

double timeToMove(int64_t bytes, const Device& device) {
  return static_cast<double>(bytes) / (kBandwidth * static_cast<double>(device.properties().multiprocessors));
}

StepCost costOfStep(const Plan& plan, size_t k) {
  const Variant& variant = *plan.variant;
  const Variant::Step& step = variant.steps[k];
  if (!step.is_kernel) {
    const Variant::LibraryStep& library = variant.library_steps[step.number];
    StepCost cost = costOfOp(bytesOf(library.operands, plan) + bytesOf(library.results, plan), *variant.device);
    if (asSmallProduct(library, plan, allowsTf32())) {
      cost.host_time = kSmallProductTime;
    }
    return cost;
  }
  if (plan.launches[step.number].is_empty) {
    return {};
  }
  const int64_t bytes = plan.words[variant.kernels[step.number].bytes_moved];
  return {bytes, kLaunchTime, kLeastStepTime + timeToMove(bytes, *variant.device)};
}

StepCost costOfOp(int64_t bytes, const Device& device) {
  return {bytes, kLibraryTime, kLeastStepTime + timeToMove(bytes, device)};
}

}  // namespace tsfuser
