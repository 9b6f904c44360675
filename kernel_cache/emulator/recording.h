#pragma once

// The emulator's graphs. As on a GPU, a recording holds addresses and parameters, and keeps no argument alive.

#include "kernel_cache/graph_device.h"

namespace tsfuser {

class RecordingDevice : public GraphDevice {
 public:
  // Each thread counts as a stream.
  std::optional<uint64_t> streamForGraphs() override;
  std::unique_ptr<GraphArena> makeArena() override;
};

// Whether this thread is capturing. If so, a launch is recorded in place of being run, and an allocation is kept.
bool isRecording();
void recordLaunch(std::function<void()> launch);
void keepInArena(const at::TensorBase& tensor);

}  // namespace tsfuser
