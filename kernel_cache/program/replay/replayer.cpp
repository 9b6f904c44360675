#include "kernel_cache/program/replay/replayer.h"

#include <algorithm>
#include <map>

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

// What a graph may hold of a call: addresses of arguments, scalars, and the libraries' settings.
using CallValues = c10::SmallVector<uint64_t, 256>;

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
        // A graph would repeat its random numbers.
        is_off_(device_ == nullptr || variant_.random_draws > 0 || !cost_.pays(plan, {})) {
    for (size_t k = 0; k < variant_.outputs.size(); ++k) {
      if (static_cast<size_t>(variant_.outputs[k].id) < argument_count) {
        written_words_.push_back(variant_.firstOutputWord() + k);
      }
    }
  }

  void run(CallMemory& call) {
    const std::optional<uint64_t> stream = is_off_ ? std::nullopt : device_->streamForGraphs();
    if (!stream) {
      runSteps(plan_, call);
      return;
    }
    const CallValues values = valuesOf(call);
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
    std::vector<int> moving;  // the arguments to copy
  };

  // The words of the Fusion's inputs come first.
  CallValues valuesOf(const CallMemory& call) const {
    CallValues values(call.words.begin(), call.words.begin() + variant_.firstOutputWord());
    for (const size_t word : written_words_) {
      values.push_back(call.words[word]);
    }
    if (!variant_.library_steps.empty()) {
      appendLibrarySettings(values);
    }
    return values;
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
    std::optional<Choice> choice = choose(history);
    if (!choice) {
      history.changes.assign(values.size(), 0);  // the calls may yet settle down
    }
    return choice;
  }

  std::optional<Choice> choose(const History& history) const {
    if (hasSeveralCallers() && !options().replay_threads) {
      return std::nullopt;
    }
    Choice choice;
    for (size_t k = 0; k < history.latest.size(); ++k) {
      if (history.changes[k] < kChangesToMove) {
        choice.fixed.emplace_back(k, history.latest[k]);
        continue;
      }
      // Of all that may change, only a tensor that is just read can be copied.
      if (k >= variant_.inputs.size() || variant_.inputs[k].source.kind != InputSource::Kind::Tensor ||
          variant_.inputs[k].is_written) {
        return std::nullopt;
      }
      const int argument = variant_.inputs[k].source.number;
      if (std::count(choice.moving.begin(), choice.moving.end(), argument) == 0) {
        choice.moving.push_back(argument);
      }
    }
    return cost_.pays(plan_, choice.moving) ? std::optional(std::move(choice)) : std::nullopt;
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
      is_off_ = true;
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
  std::atomic<bool> is_off_;
  std::vector<size_t> written_words_;  // of the outputs that are arguments

  std::mutex mutex_;
  std::map<uint64_t, History> histories_;  // by stream
};

void runOrReplaySteps(const Plan& plan, CallMemory& call) {
  const Options& settings = options();
  if (!settings.replay || settings.replay_max_bytes == 0 || reportsLaunches(*plan.variant)) {
    runSteps(plan, call);
    return;
  }
  noteCaller();
  c10::call_once(plan.has_replayer, [&] { plan.replayer = std::make_shared<Replayer>(plan, call.arguments.size()); });
  plan.replayer->run(call);
}

}  // namespace tsfuser
