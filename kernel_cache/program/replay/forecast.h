#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace tsfuser {

struct CallMemory;
struct Plan;
struct Variant;

// Tells which plans would be replayed if one call of the user's program were made again and again. It captures nothing,
// and does not disturb the graphs that exist.
class ReplayForecast {
 public:
  struct Verdict {
    const char* obstacle = nullptr;  // why the plan would not be replayed, or null
  };

  // Notes one run of `plan`. A later run of the same plan may change the verdict, as when it has another number.
  std::shared_ptr<const Verdict> observe(const Plan& plan, const CallMemory& call);

 private:
  struct Runs {
    std::shared_ptr<const Variant> variant;
    std::vector<uint64_t> first;  // the values of the first run
    std::vector<bool> moves;      // whether each has differed since
    std::shared_ptr<Verdict> verdict = std::make_shared<Verdict>();
  };

  std::map<const Plan*, Runs> runs_;
};

}  // namespace tsfuser
