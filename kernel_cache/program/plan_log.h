#pragma once

#include <optional>

#include "kernel_cache/launch_log.h"
#include "kernel_cache/program/replay/forecast.h"
#include "kernel_cache/program/step_cost.h"

namespace tsfuser {

class LibraryFunction;

// One launch of a generated kernel, or one library step.
struct StepRecord {
  std::optional<LaunchRecord> kernel;
  std::shared_ptr<const LibraryFunction> function;
  std::vector<std::vector<int64_t>> operand_sizes;  // of a library step
  StepCost cost;
};

struct PlanRecord {
  std::vector<StepRecord> steps;
  std::shared_ptr<const ReplayForecast::Verdict> replay;
};

// Hears the plans that run on this thread while it lives. They run step by step, and do not count towards a capture.
// The innermost log hears.
class PlanLog {
 public:
  PlanLog();
  ~PlanLog();
  PlanLog(const PlanLog&) = delete;
  PlanLog& operator=(const PlanLog&) = delete;

  // Null if there is none.
  static PlanLog* current();

  void record(const Plan& plan, const CallMemory& call);
  // Takes the record of the plan that ran last.
  PlanRecord takeLatest() { return std::move(latest_); }
  // Tells that the plans which follow belong to another call of the user's program.
  void startCall() { forecast_ = {}; }

 private:
  PlanLog* outer_;
  PlanRecord latest_;
  ReplayForecast forecast_;
};

}  // namespace tsfuser
