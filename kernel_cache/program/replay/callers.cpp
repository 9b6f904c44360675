#include "kernel_cache/program/replay/callers.h"

#include <c10/macros/Export.h>

#include <atomic>

namespace torch::autograd {
// torch/csrc/autograd/graph_task.h would bring in much of ATen.
TORCH_API int get_current_graph_task_id();  // NOLINT(readability-identifier-naming)
}  // namespace torch::autograd

namespace tsfuser {
namespace {

std::atomic<int> callers{0};

struct Caller {
  Caller() { ++callers; }
  ~Caller() { --callers; }
};

}  // namespace

void noteCaller() {
  // Autograd's threads work only while the thread that called backward waits for them.
  if (torch::autograd::get_current_graph_task_id() < 0) {
    thread_local const Caller caller;
  }
}

bool hasSeveralCallers() {
  return callers > 1;
}

}  // namespace tsfuser
