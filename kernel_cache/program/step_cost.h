#pragma once

// Estimates of what steps cost, from their number and from the bytes that they move. Nothing is timed.

#include <cstddef>
#include <cstdint>

namespace tsfuser {

class Device;
struct Plan;

// The microseconds that the host takes to queue a generated kernel, and one of PyTorch's ops.
constexpr double kLaunchTime = 3;
constexpr double kLibraryTime = 10;
// The microseconds of the device that even the smallest step takes.
constexpr double kLeastStepTime = 1;

// The microseconds that `device` takes to read or write so many bytes.
double timeToMove(int64_t bytes, const Device& device);

struct StepCost {
  int64_t bytes = 0;
  // In microseconds.
  double host_time = 0;
  double device_time = 0;
};

// The cost of step `k` of the plan's variant. A kernel that is not launched has none.
StepCost costOfStep(const Plan& plan, size_t k);
// The cost of one of PyTorch's ops whose operands and results have so many bytes.
StepCost costOfOp(int64_t bytes, const Device& device);

}  // namespace tsfuser
