#include "kernel_cache/program/replay/forecast.h"

#include "kernel_cache/program/replay/replayer.h"

namespace tsfuser {

std::shared_ptr<const ReplayForecast::Verdict> ReplayForecast::observe(const Plan& plan, const CallMemory& call) {
  const CallValues values = valuesOf(plan, call);
  Runs& runs = runs_[&plan];
  // A plan that is evicted may leave its address to another.
  if (runs.variant != plan.variant) {
    runs = {plan.variant, {values.begin(), values.end()}, std::vector<bool>(values.size())};
  }
  for (size_t k = 0; k < values.size(); ++k) {
    runs.moves[k] = runs.moves[k] || values[k] != runs.first[k];
  }
  runs.verdict->obstacle = obstacleToReplay(plan, call, runs.moves);
  return runs.verdict;
}

}  // namespace tsfuser
