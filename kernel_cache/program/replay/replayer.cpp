#include "kernel_cache/program/replay/replayer.h"

#include <algorithm>
#include <map>

#include "kernel_cache/library_function.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/replay/callers.h"
#include "kernel_cache/program/replay/captured_plan.h"
#include "kernel_cache/program/replay/library_settings.h"
#include "kernel_cache/program/replay/replay_cost.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

// The calls that a plan is watched for before its first capture.
constexpr int64_t kFirstWatch = 4;
// A value that has changed so often is expected to change again. A parameter that was replaced once is not.
constexpr uint8_t kChangesToMove = 2;
// The replays that save about as much time as a capture takes.
constexpr int64_t kReplaysToPayOff = 64;
// After so many replays, the calls before the capture are forgotten.
constexpr int64_t kReplaysToForget = 1000;
// The most streams that one plan keeps a history for.
constexpr size_t kMaxStreams = 64;

struct Capture {
  bool fits(const CallValues& values) const {
    return std::all_of(fixed.begin(), fixed.end(), [&](const auto& one) { return values[one.first] == one.second; });
  }

  std::vector<std::pair<size_t, uint64_t>> fixed;  // the values that the graph holds, each with its number
  std::unique_ptr<const CapturedPlan> plan;
  std::atomic<int64_t> replays{0};
};

// What the calls of a plan on one stream have been like.
struct History {
  void observe(const CallValues& values) {
    changes.resize(values.size());
    for (size_t k = 0; k < latest.size(); ++k) {
      changes[k] += values[k] != latest[k] && changes[k] < kChangesToMove ? 1 : 0;
    }
    latest.assign(values.begin(), values.end());
    ++calls;
  }

  // Whether each value is expected to change again.
  std::vector<bool> moves() const {
    std::vector<bool> result(changes.size());
    std::transform(changes.begin(), changes.end(), result.begin(), [](uint8_t n) { return n >= kChangesToMove; });
    return result;
  }

  // Each capture in vain doubles the wait for the next, so n calls make about log n of them at most.
  void dropCapture() {
    if (capture != nullptr && capture->replays >= kReplaysToForget) {
      *this = History();
    } else {
      capture = nullptr;
      watch *= 2;
    }
  }

  std::vector<uint64_t> latest;
  std::vector<uint8_t> changes;  // of each value
  int64_t calls = 0;             // since the last decision
  int64_t watch = kFirstWatch;   // the calls from one decision to the next
  std::shared_ptr<Capture> capture;
};

}  // namespace

// Decides when one plan is captured, and when its graphs may be replayed.
class Replayer {
 public:
  Replayer(const Plan& plan, size_t argument_count)
      : plan_(plan),
        variant_(*plan.variant),
        device_(dynamic_cast<GraphDevice*>(variant_.device)),
        cost_(plan, argument_count),
        obstacle_(lastingObstacle()) {}

  const char* obstacle(const CallMemory& call, const std::vector<bool>& moves) const {
    if (const char* lasting = obstacle_) {
      return lasting;
    }
    if (!device_->streamForGraphs()) {
      return "it runs inside a capture or a green context, or without PyTorch's native caching allocator";
    }
    return choose(valuesOf(plan_, call), moves).obstacle;
  }

  void run(CallMemory& call) {
    const std::optional<uint64_t> stream = obstacle_ != nullptr ? std::nullopt : device_->streamForGraphs();
    if (!stream) {
      runSteps(plan_, call);
      return;
    }
    const CallValues values = valuesOf(plan_, call);
    const std::shared_ptr<Capture> capture = captureFor(*stream);
    if (capture != nullptr && capture->fits(values) && capture->plan->replay(plan_, call)) {
      if (++capture->replays == kReplaysToPayOff) {
        variant_.unpaid_captures = 0;
      }
      return;
    }
    // A capture follows a plain run on the same thread, in which the libraries have done what cannot be captured:
    // making their handles, and timing their algorithms.
    runSteps(plan_, call);
    if (const std::optional<Choice> choice = observe(*stream, values, capture.get())) {
      captureAndKeep(*stream, call, *choice);
    }
  }

 private:
  // How to capture the plan.
  struct Choice {
    decltype(Capture::fixed) fixed;
    std::vector<int> moving;         // the arguments to copy
    const char* obstacle = nullptr;  // why not to, if so
  };

  const char* lastingObstacle() const {
    if (device_ == nullptr) {
      return "its device has no graphs";
    }
    if (variant_.random_draws > 0) {
      return "it draws random numbers, which a graph would repeat";
    }
    return cost_.pays(plan_, {}) ? nullptr : "by the estimate, the device and not the host sets its pace";
  }

  std::shared_ptr<Capture> captureFor(uint64_t stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = histories_.find(stream);
    return found != histories_.end() ? found->second.capture : nullptr;
  }

  // Learns from a call that ran plainly, and that `unfit`, which may be null, could not serve.
  std::optional<Choice> observe(uint64_t stream, const CallValues& values, const Capture* unfit) {
    decltype(histories_)::node_type oldest;  // freeing a graph may wait for the device, so it outlives the lock
    const std::lock_guard<std::mutex> lock(mutex_);
    if (histories_.size() == kMaxStreams && histories_.count(stream) == 0) {
      oldest = histories_.extract(histories_.begin());
    }
    History& history = histories_[stream];
    if (history.capture.get() != unfit) {
      return std::nullopt;  // another thread has been here since
    }
    if (unfit != nullptr) {
      history.dropCapture();
    }
    history.observe(values);
    // Sizes may change at every step of a simulation, and yet come back within a step, in layers that are alike.
    if (history.calls < history.watch || (history.calls >> variant_.unpaid_captures) < kFirstWatch) {
      return std::nullopt;
    }
    history.calls = 0;
    Choice choice = choose(values, history.moves());
    if (choice.obstacle != nullptr) {
      history.changes.assign(values.size(), 0);  // the calls may yet settle down
      return std::nullopt;
    }
    return choice;
  }

  Choice choose(const CallValues& values, const std::vector<bool>& moves) const {
    const auto refusal = [](const char* obstacle) { return Choice{{}, {}, obstacle}; };
    if (hasSeveralCallers() && !options().replay_threads) {
      return refusal("several threads call groups; see TSFUSER_REPLAY_THREADS");
    }
    Choice choice;
    for (size_t k = 0; k < values.size(); ++k) {
      if (!moves[k]) {
        choice.fixed.emplace_back(k, values[k]);
        continue;
      }
      // Of all that may change, only a tensor that is just read can be copied.
      if (k >= variant_.inputs.size() || variant_.inputs[k].source.kind != InputSource::Kind::Tensor ||
          variant_.inputs[k].is_written) {
        return refusal("a number that it takes keeps changing, or a tensor that it writes to keeps moving");
      }
      const int argument = variant_.inputs[k].source.number;
      if (std::count(choice.moving.begin(), choice.moving.end(), argument) == 0) {
        choice.moving.push_back(argument);
      }
    }
    return cost_.pays(plan_, choice.moving)
               ? std::move(choice)
               : refusal("by the estimate, copying the arguments that keep moving would cost too much");
  }

  // The call has its results already, so nothing that goes wrong here is its error.
  void captureAndKeep(uint64_t stream, const CallMemory& call, const Choice& choice) {
    auto capture = std::make_shared<Capture>();
    capture->fixed = choice.fixed;
    try {
      capture->plan = CapturedPlan::capture(plan_, call, choice.moving, *device_, stream);
    } catch (const c10::OutOfMemoryError&) {
      capture->plan = nullptr;  // there may be room later
    } catch (const std::exception& error) {
      obstacle_ = "its capture failed; TSFUSER_STRICT=1 warns of the cause";
      if (options().strict) {
        TORCH_WARN("tsfuser cannot capture a group, and so does not replay it: ", error.what());
      }
    }
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = histories_.find(stream);
    if (found == histories_.end() || found->second.capture != nullptr) {
      return;
    }
    if (capture->plan == nullptr) {
      found->second.dropCapture();
    } else {
      found->second.capture = std::move(capture);
      ++variant_.unpaid_captures;
      counters().captures.fetch_add(1, std::memory_order_relaxed);
    }
  }

  const Plan& plan_;
  const Variant& variant_;
  GraphDevice* const device_;
  const ReplayCost cost_;
  std::atomic<const char*> obstacle_;  // to replaying any call

  std::mutex mutex_;
  std::map<uint64_t, History> histories_;  // by stream
};

namespace {

bool isSwitchedOff() {
  const Options& settings = options();
  return !settings.replay || settings.replay_max_bytes == 0;
}

Replayer& replayerOf(const Plan& plan, const CallMemory& call) {
  c10::call_once(plan.has_replayer, [&] { plan.replayer = std::make_shared<Replayer>(plan, call.arguments.size()); });
  return *plan.replayer;
}

}  // namespace

void runOrReplaySteps(const Plan& plan, CallMemory& call) {
  if (isSwitchedOff() || reportsLaunches(*plan.variant)) {
    runSteps(plan, call);
    return;
  }
  noteCaller();
  replayerOf(plan, call).run(call);
}

CallValues valuesOf(const Plan& plan, const CallMemory& call) {
  const Variant& variant = *plan.variant;
  CallValues values(call.words.begin(), call.words.begin() + variant.firstOutputWord());
  for (size_t k = 0; k < variant.outputs.size(); ++k) {
    if (static_cast<size_t>(variant.outputs[k].id) < call.arguments.size()) {
      values.push_back(call.words[variant.firstOutputWord() + k]);
    }
  }
  if (!variant.library_steps.empty()) {
    appendLibrarySettings(values);
  }
  for (const AtenFunction* function : variant.functions_with_state) {
    values.push_back(function->state());
  }
  return values;
}

const char* obstacleToReplay(const Plan& plan, const CallMemory& call, const std::vector<bool>& moves) {
  const Variant& variant = *plan.variant;
  if (variant.steps.size() < kLeastStepsToReplay) {
    return "it has too few steps to gain";
  }
  if (isSwitchedOff()) {
    return "TSFUSER_REPLAY or TSFUSER_REPLAY_MAX_MB is 0";
  }
  if (variant.dumps_launches || variant.dumps_bandwidth) {
    return "TSFUSER_DUMP reports each launch";
  }
  return replayerOf(plan, call).obstacle(call, moves);
}

}  // namespace tsfuser
