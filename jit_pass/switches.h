#pragma once

// The switches of the graph pass. Each is for the whole process, and each setter returns the previous value.

#include <ATen/core/stack.h>

#include <functional>
#include <memory>
#include <string>

namespace tsfuser {

// Whether graphs are carved and groups run fused. PYTORCH_JIT_USE_NNC_NOT_NVFUSER=1 beats setEnabled, which beats
// TSFUSER_ENABLE and then PYTORCH_JIT_ENABLE_NVFUSER. The default is on.
bool isEnabled();
bool setEnabled(bool enabled);
// False if the environment forces fusion off.
bool canBeEnabled();

// Whether a call that needs a new variant runs unfused while another thread compiles it. One that records gradients or
// draws random numbers still waits. The default is TSFUSER_BACKGROUND, or else off.
bool compilesInBackground();
bool setCompilesInBackground(bool enabled);
// Returns when that thread has nothing left to do.
void waitForCompiling();

// These three count when a graph is carved.

// Whether a lone op is fused even where PyTorch runs it as fast. Off by default.
bool fusesSingleOps();
bool setFusesSingleOps(bool enabled);
// Whether independent results may share a group. On by default.
bool fusesHorizontally();
bool setFusesHorizontally(bool enabled);
// Whether nodes of this kind, such as "aten::add", are kept out of groups. Throws UserError for a malformed name.
bool isSkipped(c10::Symbol kind);
bool isSkipped(const std::string& kind);
bool setSkipped(const std::string& kind, bool skipped);

// Hears every call of a group, to compare it with PyTorch.
struct Comparison {
  // Whether the group also runs unfused, on copies of its inputs. If not, `unfused` is empty.
  bool run_unfused = true;
  std::function<void(const torch::jit::Stack& fused, const torch::jit::Stack& unfused, const std::string& graph)> hear;
};
// Null for none.
std::shared_ptr<const Comparison> comparison();
void setComparison(std::shared_ptr<const Comparison> replacement);

}  // namespace tsfuser
