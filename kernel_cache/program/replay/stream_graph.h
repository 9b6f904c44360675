#pragma once

#include <c10/util/FunctionRef.h>

#include "kernel_cache/graph_device.h"

namespace tsfuser {

struct StreamArena;

// A graph that serves one stream, in the arena that all graphs of that stream share. An arena goes with its last graph.
// It is evicted sooner, with all its graphs, if the arenas outgrow their budget or if the device runs out of memory.
class StreamGraph {
 public:
  // Captures `work`, which has so many steps. Null if that cannot be done now: another thread is capturing, or the
  // graph does not fit into the budget.
  static std::unique_ptr<StreamGraph> capture(GraphDevice& device, uint64_t stream, size_t steps,
                                              bool has_library_steps, c10::function_ref<void(GraphArena&)> work);

  explicit StreamGraph(std::shared_ptr<StreamArena> arena) : arena_(std::move(arena)) {}
  StreamGraph(const StreamGraph&) = delete;
  StreamGraph& operator=(const StreamGraph&) = delete;
  ~StreamGraph();

  // Lets `queue` launch the graph, and fill and read its buffers, with no other use of the arena in between. The
  // graph's stream must be current. Returns false, and does nothing, if the graph has been evicted.
  bool use(c10::function_ref<void(const DeviceGraph&)> queue) const;

 private:
  const std::shared_ptr<StreamArena> arena_;
};

}  // namespace tsfuser
