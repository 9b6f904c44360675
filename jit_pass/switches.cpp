#include "jit_pass/switches.h"

#include <c10/util/Exception.h>

#include <atomic>
#include <mutex>
#include <unordered_set>

#include "fuser/error.h"
#include "jit_pass/host_torch.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/background.h"

namespace tsfuser {
namespace {

struct Switches {
  Switches() {
    // Libraries set this variable without their users knowing, to keep nvFuser away from their models.
    if (forced_off && enabled) {
      TORCH_WARN(
          "tsfuser: nothing will be fused, because PYTORCH_JIT_USE_NNC_NOT_NVFUSER is set. If a library such as NequIP "
          "set it, import tsfuser before using that library, or set the variable to 0 before the program starts. "
          "TSFUSER_ENABLE=0 turns fusion off without this warning.");
    }
  }

  const bool forced_off = booleanFromEnvironment("PYTORCH_JIT_USE_NNC_NOT_NVFUSER").value_or(false);
  std::atomic<bool> enabled{booleanFromEnvironment("TSFUSER_ENABLE")
                                .value_or(booleanFromEnvironment("PYTORCH_JIT_ENABLE_NVFUSER").value_or(true))};
  std::atomic<bool> background{booleanFromEnvironment("TSFUSER_BACKGROUND").value_or(false)};
  std::atomic<bool> single_ops{false};
  std::atomic<bool> horizontal{true};
  std::atomic<bool> compares{false};  // spares the calls of a group the lock

  std::mutex mutex;  // guards what follows
  std::unordered_set<c10::Symbol> skipped;
  std::shared_ptr<const Comparison> comparison;
};

// Never destroyed: other threads may run groups while the process exits.
Switches& switches() {
  static auto* const instance = new Switches;
  return *instance;
}

c10::Symbol nodeKind(const std::string& name) {
  const size_t colons = name.find("::");
  TSFUSER_CHECK(colons != std::string::npos && colons > 0 && name.find('.') == std::string::npos,
                "'{}' is not a kind of node. Write it with its namespace and no overload, as in 'aten::add'", name);
  return c10::Symbol::fromQualString(name);
}

}  // namespace

bool isEnabled() {
  return canBeEnabled() && switches().enabled.load(std::memory_order_relaxed);
}

bool setEnabled(bool enabled) {
  return switches().enabled.exchange(enabled) && canBeEnabled();
}

bool canBeEnabled() {
  return hostHasOwnTorch() && !switches().forced_off;
}

bool compilesInBackground() {
  return switches().background.load(std::memory_order_relaxed);
}

bool setCompilesInBackground(bool enabled) {
  return switches().background.exchange(enabled);
}

void waitForCompiling() {
  waitForBackground();
}

bool fusesSingleOps() {
  return switches().single_ops;
}

bool setFusesSingleOps(bool enabled) {
  return switches().single_ops.exchange(enabled);
}

bool fusesHorizontally() {
  return switches().horizontal;
}

bool setFusesHorizontally(bool enabled) {
  return switches().horizontal.exchange(enabled);
}

bool isSkipped(c10::Symbol kind) {
  const std::lock_guard<std::mutex> lock(switches().mutex);
  return switches().skipped.count(kind) > 0;
}

bool isSkipped(const std::string& kind) {
  return isSkipped(nodeKind(kind));
}

bool setSkipped(const std::string& kind, bool skipped) {
  const c10::Symbol symbol = nodeKind(kind);
  const std::lock_guard<std::mutex> lock(switches().mutex);
  return skipped ? !switches().skipped.insert(symbol).second : switches().skipped.erase(symbol) > 0;
}

std::shared_ptr<const Comparison> comparison() {
  if (!switches().compares.load(std::memory_order_relaxed)) {
    return nullptr;
  }
  const std::lock_guard<std::mutex> lock(switches().mutex);
  return switches().comparison;
}

void setComparison(std::shared_ptr<const Comparison> replacement) {
  const std::lock_guard<std::mutex> lock(switches().mutex);
  switches().compares = replacement != nullptr;
  switches().comparison.swap(replacement);
}

}  // namespace tsfuser
