#pragma once

#include "kernel_cache/program/replay/copier.h"
#include "kernel_cache/program/replay/stream_graph.h"
#include "kernel_cache/program/run_steps.h"

namespace tsfuser {

// The bytes of each allocation that the plan's steps write, by its number. Others have 0.
std::vector<int64_t> outputBytes(const Plan& plan, size_t argument_count);

// The steps of a plan as one graph. The graph writes its outputs in its arena, and a replay copies them from there to
// fresh tensors. Arguments that move are first copied into the arena. The others are used where they lie.
class CapturedPlan {
 public:
  // `call` has just run, and `moving` lists the arguments to copy. Null if there can be no capture now.
  static std::unique_ptr<CapturedPlan> capture(const Plan& plan, const CallMemory& call, c10::ArrayRef<int> moving,
                                               GraphDevice& device, uint64_t stream);

  explicit CapturedPlan(Device& device) : copier_(device) {}

  // Does what runSteps would. Returns false, and queues nothing, if the graph has been evicted.
  bool replay(const Plan& plan, CallMemory& call) const;

 private:
  // The place in the arena of one argument or allocation.
  struct Buffer {
    size_t number = 0;
    uint64_t address = 0;
    int64_t bytes = 0;
  };

  void queueSteps(const Plan& plan, const CallMemory& call, c10::ArrayRef<int> moving, GraphArena& arena);

  MemoryCopier copier_;
  std::vector<Buffer> arguments_;
  std::vector<Buffer> outputs_;
  int64_t launches_ = 0;
  std::unique_ptr<StreamGraph> graph_;
};

}  // namespace tsfuser
