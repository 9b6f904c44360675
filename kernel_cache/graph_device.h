#pragma once

// What a device offers so that plans can be replayed: CUDA graphs on a GPU, and recordings in the emulator.

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>

namespace tsfuser {

class LibraryFunction;

// Captured work, with the addresses and parameters that it had at the capture.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;
  // Queues the work on the current stream.
  virtual void launch() const = 0;
};

// Memory for graphs that run one after another on one stream. They may all use the same bytes, so nothing in it lasts
// from one graph to the next. Its destructor waits for the work that noteUse was told of.
class GraphArena {
 public:
  virtual ~GraphArena() = default;

  // Captures what `work` queues on this thread, and runs none of it. What `work` allocates lies in the arena, and stays
  // there for the graph when it is released. Only one thread at a time may capture. If this throws, the device still
  // works.
  virtual std::unique_ptr<DeviceGraph> capture(const std::function<void()>& work, bool has_library_steps) = 0;
  // `work` calls this after each library step, for a device that cannot see what a library queues. A result that
  // nothing needs is undefined.
  virtual void noteLibraryStep(const LibraryFunction& /*function*/, c10::ArrayRef<at::Tensor> /*operands*/,
                               c10::ArrayRef<at::Tensor> /*results*/) {}
  // Tells that work which uses the arena has just been queued on the current stream.
  virtual void noteUse() {}

  virtual int64_t bytes() const = 0;
};

// A Device that can replay is also a GraphDevice.
class GraphDevice {
 public:
  virtual ~GraphDevice() = default;

  // A number for the current stream that no other stream of the device ever has. There is none where work must be
  // queued step by step, as while the caller is capturing a graph of its own.
  virtual std::optional<uint64_t> streamForGraphs() = 0;
  virtual std::unique_ptr<GraphArena> makeArena() = 0;
  // Has `handler` called whenever an allocation fails for lack of memory. Only the first handler counts.
  virtual void onOutOfMemory(void (* /*handler*/)()) {}
};

}  // namespace tsfuser
