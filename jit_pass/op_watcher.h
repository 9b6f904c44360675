#pragma once

#include <cstdint>
#include <string>

#include "kernel_cache/program/step_cost.h"

namespace tsfuser {

// Hears the ATen ops and the autograd nodes that run on this thread while it lives, through the hooks that PyTorch has
// for its profiler. It does not hear the ops that an op calls. The innermost watcher hears.
class OpWatcher {
 public:
  struct Op {
    std::string name;
    StepCost cost = {};
    bool is_view = false;        // whether it did nothing but give views of its operands
    const char* wait = nullptr;  // why it made the host wait for the device, if it did
    // The sequence number of the first autograd node that it made, if it made any.
    uint64_t first_autograd_node = 0;
  };

  OpWatcher();
  virtual ~OpWatcher();
  OpWatcher(const OpWatcher&) = delete;
  OpWatcher& operator=(const OpWatcher&) = delete;

 protected:
  // Called once the op has returned.
  virtual void onOp(const Op& op) = 0;
  virtual void onNodeStart(const std::string& name, uint64_t number) = 0;
  virtual void onNodeEnd() = 0;

 private:
  struct Hooks;

  OpWatcher* outer_;
  uint64_t callback_ = 0;
  Op* running_ = nullptr;
};

}  // namespace tsfuser
