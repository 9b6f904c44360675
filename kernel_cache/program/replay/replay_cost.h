#pragma once

#include "kernel_cache/program/plan.h"

namespace tsfuser {

// Estimates whether a replay of a plan is faster than queueing its steps. It measures nothing, so that the same calls
// always lead to the same choice.
class ReplayCost {
 public:
  ReplayCost(const Plan& plan, size_t argument_count);

  // `moving` lists the arguments that a replay would have to copy.
  bool pays(const Plan& plan, c10::ArrayRef<int> moving) const;

 private:
  // The microseconds that the steps take of the host and of the device.
  double host_time_ = 0;
  double device_time_ = 0;
  size_t outputs_ = 0;
  int64_t output_bytes_ = 0;
};

}  // namespace tsfuser
