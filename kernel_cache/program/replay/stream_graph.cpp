#include "kernel_cache/program/replay/stream_graph.h"

#include <c10/util/ScopeExit.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "kernel_cache/options.h"
#include "kernel_cache/stats.h"

namespace tsfuser {

struct StreamArena {
  explicit StreamArena(std::unique_ptr<GraphArena> made) : memory(std::move(made)) {}
  ~StreamArena() { evict(); }

  // Null once the arena has been evicted.
  std::shared_ptr<GraphArena> liveMemory() {
    const std::lock_guard<std::mutex> lock(mutex);
    return memory;
  }

  void evict() {
    // Freeing waits for the device, so it comes after the lock is given up.
    std::shared_ptr<GraphArena> old_memory;
    decltype(graphs) old_graphs;
    const std::lock_guard<std::mutex> lock(mutex);
    old_memory.swap(memory);
    old_graphs.swap(graphs);
    counters().replay_bytes -= bytes.exchange(0);
  }

  std::mutex mutex;  // held while a replay is queued
  std::shared_ptr<GraphArena> memory;
  std::unordered_map<const StreamGraph*, std::unique_ptr<DeviceGraph>> graphs;
  size_t captured_steps = 0;
  std::atomic<int64_t> bytes{0};  // its share of the budget
  std::atomic<int64_t> last_use{0};
};

namespace {

// What a step of a graph is taken to need of the driver's own memory, which the driver does not tell.
constexpr int64_t kBytesPerStep = 8 << 10;

// Orders the uses of all arenas.
std::atomic<int64_t> use_count{0};

class Arenas {
 public:
  std::shared_ptr<StreamArena> of(GraphDevice& device, uint64_t stream) {
    std::shared_ptr<StreamArena> arena;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      arena = by_stream_[{&device, stream}].lock();
    }
    if (arena == nullptr || arena->liveMemory() == nullptr) {
      arena = std::make_shared<StreamArena>(device.makeArena());
      const std::lock_guard<std::mutex> lock(mutex_);
      by_stream_[{&device, stream}] = arena;
    }
    return arena;
  }

  // The least recently used come first.
  std::multimap<int64_t, std::shared_ptr<StreamArena>> all() {
    std::multimap<int64_t, std::shared_ptr<StreamArena>> live;
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto entry = by_stream_.begin(); entry != by_stream_.end();) {
      if (std::shared_ptr<StreamArena> arena = entry->second.lock()) {
        const int64_t last_use = arena->last_use;
        live.emplace(last_use, std::move(arena));
        ++entry;
      } else {
        entry = by_stream_.erase(entry);
      }
    }
    return live;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<GraphDevice*, uint64_t>, std::weak_ptr<StreamArena>> by_stream_;
};

Arenas& arenas() {
  static auto* const instance = new Arenas;
  return *instance;
}

void evictDownTo(int64_t bytes) {
  for (const auto& [last_use, arena] : arenas().all()) {
    if (counters().replay_bytes > bytes) {
      arena->evict();
    }
  }
}

}  // namespace

std::unique_ptr<StreamGraph> StreamGraph::capture(GraphDevice& device, uint64_t stream, size_t steps,
                                                  bool has_library_steps, c10::function_ref<void(GraphArena&)> work) {
  static std::mutex capture_mutex;
  const std::unique_lock<std::mutex> capturing(capture_mutex, std::try_to_lock);
  if (!capturing.owns_lock()) {
    return nullptr;
  }
  device.onOutOfMemory([] { evictDownTo(0); });
  const std::shared_ptr<StreamArena> arena = arenas().of(device, stream);
  const std::shared_ptr<GraphArena> memory = arena->liveMemory();
  if (memory == nullptr) {
    return nullptr;
  }
  // An arena never shrinks, so this is the only way to be rid of what a capture in vain has added.
  auto evicter = c10::make_scope_exit([&] { arena->evict(); });
  std::unique_ptr<DeviceGraph> graph = memory->capture([&] { work(*memory); }, has_library_steps);
  arena->captured_steps += steps;
  const int64_t bytes = memory->bytes() + static_cast<int64_t>(arena->captured_steps) * kBytesPerStep;
  const int64_t budget = options().replay_max_bytes;
  if (bytes > budget) {
    return nullptr;
  }
  evicter.release();
  arena->last_use = ++use_count;
  evictDownTo(budget - (bytes - arena->bytes));

  auto handle = std::make_unique<StreamGraph>(arena);
  {
    const std::lock_guard<std::mutex> lock(arena->mutex);
    if (arena->memory != nullptr) {
      arena->graphs[handle.get()] = std::move(graph);
      counters().replay_bytes += bytes - arena->bytes.exchange(bytes);
    }
  }
  return handle;
}

StreamGraph::~StreamGraph() {
  const std::lock_guard<std::mutex> lock(arena_->mutex);
  arena_->graphs.erase(this);
}

bool StreamGraph::use(c10::function_ref<void(const DeviceGraph&)> queue) const {
  const std::lock_guard<std::mutex> lock(arena_->mutex);
  if (arena_->memory == nullptr) {
    return false;
  }
  arena_->last_use = ++use_count;
  try {
    queue(*arena_->graphs.at(this));
  } catch (...) {
    arena_->memory->noteUse();  // a part may have been queued
    throw;
  }
  arena_->memory->noteUse();
  return true;
}

}  // namespace tsfuser
