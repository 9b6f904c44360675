// Clusters run one after another. Within one, a thread runs until it ends or waits, and the threads that a barrier
// releases go before all others. So each warp and each block gets as far ahead of the rest as its barriers allow, which
// is what exposes a missing one. A fiber runs thread after thread until one of them waits, so a kernel with no barrier
// needs one fiber and no switches.

#include "kernel_cache/emulator/grid.h"

#include <algorithm>
#include <memory>

#include "fuser/error.h"
#include "kernel_cache/emulator/fiber.h"
#include "kernel_cache/emulator/shared_memory.h"

namespace tsfuser {
namespace {

using tsfuser_emulator::Argument;
using tsfuser_emulator::Block;
using tsfuser_emulator::Dimensions;
using tsfuser_emulator::Fault;
using tsfuser_emulator::Scope;

struct Thread;

struct Barrier {
  size_t expected = 0;
  const void* call_site = nullptr;
  std::vector<Thread*> waiting;
};

struct Warp {
  Barrier barrier;
  // Shuffles use the two rows in turn, so that no lane overwrites a value that another has yet to read.
  std::array<std::array<uint32_t, kWarpSize>, 2> values{};
};

struct BlockState {
  Block* kernel = nullptr;
  SharedMemory shared;
  Barrier barrier;
  std::vector<Warp> warps;
  int64_t running = 0;
};

struct Thread {
  Dimensions index{};
  int lane = 0;
  unsigned shuffles = 0;
  Warp* warp = nullptr;
  BlockState* block = nullptr;
  Fiber* fiber = nullptr;  // set while the thread waits or is ready to go on
};

Dimensions toDimensions(const std::array<uint32_t, 3>& size) {
  return {size[0], size[1], size[2]};
}

Dimensions coordinates(int64_t number, const std::array<uint32_t, 3>& size) {
  return {static_cast<unsigned>(number % size[0]), static_cast<unsigned>(number / size[0] % size[1]),
          static_cast<unsigned>(number / size[0] / size[1])};
}

std::string toString(const Dimensions& index) {
  return fmt::format("({}, {}, {})", index.x, index.y, index.z);
}

// Stacks are slow to make, so they outlive a launch.
struct FiberPool {
  std::vector<std::unique_ptr<Fiber>> all;
  std::vector<Fiber*> idle;
};

class Grid {
 public:
  Grid(const std::string& name, const std::vector<Block*>& copies, const LaunchShape& shape,
       const KernelArguments& arguments, bool reverse)
      : name_(name), shape_(shape), reverse_(reverse), blocks_(volume(shape.cluster)) {
    for (size_t k = 0; k < arguments.slots.size(); ++k) {
      arguments_.push_back({arguments.slots[k], arguments.accessible_bytes[k], 0});
    }
    for (size_t rank = 0; rank < blocks_.size(); ++rank) {
      addBlock(static_cast<int>(rank), *copies[rank]);
    }
    if (reverse) {
      std::reverse(threads_.begin(), threads_.end());
    }
    cluster_barrier_.expected = threads_.size();
    cluster_barrier_.waiting.reserve(threads_.size());
    ready_.reserve(threads_.size());
  }

  void run() {
    running_grid = this;
    const std::array<uint32_t, 3> clusters{shape_.grid[0] / shape_.cluster[0], shape_.grid[1] / shape_.cluster[1],
                                           shape_.grid[2] / shape_.cluster[2]};
    const int64_t count = volume(clusters);
    try {
      for (int64_t k = 0; k < count; ++k) {
        runCluster(coordinates(reverse_ ? count - 1 - k : k, clusters));
      }
    } catch (...) {
      // Some fibers are in the middle of a kernel, and can never go on.
      pool() = {};
      throw;
    }
  }

 private:
  static inline Grid* running_grid = nullptr;

  static FiberPool& pool() {
    static auto* const instance = new FiberPool;
    return *instance;
  }

  void addBlock(int rank, Block& kernel) {
    BlockState& block = blocks_[rank];
    const int64_t size = volume(shape_.block);
    block.kernel = &kernel;
    block.shared.attach(kernel, shape_.shared_bytes);
    block.barrier.expected = size;
    block.warps.resize((size + kWarpSize - 1) / kWarpSize);
    for (int64_t k = 0; k < size; ++k) {
      Warp& warp = block.warps[k / kWarpSize];
      ++warp.barrier.expected;
      threads_.push_back({coordinates(k, shape_.block), static_cast<int>(k % kWarpSize), 0, &warp, &block, nullptr});
    }
    kernel.block_size = toDimensions(shape_.block);
    kernel.grid_size = toDimensions(shape_.grid);
    kernel.cluster_rank = rank;
    kernel.arguments = arguments_.data();
    kernel.wait = [](Scope scope, const void* call_site) { running_grid->wait(scope, call_site); };
    kernel.shuffle = [](unsigned value, int lane) { return running_grid->shuffle(value, lane); };
    kernel.shared_of = [](const void* address, int other) { return running_grid->sharedOf(address, other); };
    kernel.fail = [](Fault fault, const void* address, long long index, long long count) {
      running_grid->assertion_failed_ = fault == Fault::Assertion;
      running_grid->fail([&] { return running_grid->describe(fault, address, index, count); });
    };
  }

  void runCluster(const Dimensions& cluster) {
    for (BlockState& block : blocks_) {
      const Dimensions within = coordinates(block.kernel->cluster_rank, shape_.cluster);
      block.kernel->block_index = {cluster.x * shape_.cluster[0] + within.x, cluster.y * shape_.cluster[1] + within.y,
                                   cluster.z * shape_.cluster[2] + within.z};
      block.running = volume(shape_.block);
    }
    started_ = 0;
    while (failure_.empty() && (!ready_.empty() || started_ < threads_.size())) {
      host_.switchTo(nextFiber());
    }
    if (failure_.empty()) {
      const auto stuck =
          std::find_if(threads_.begin(), threads_.end(), [](const Thread& t) { return t.fiber != nullptr; });
      if (stuck == threads_.end()) {
        return;
      }
      thread_ = &*stuck;
      failure_ = "it waits at a barrier or a shuffle that not all threads reach";
    }
    const std::string message =
        fmt::format("kernel {}, block {}, thread {}: {}", name_, toString(thread_->block->kernel->block_index),
                    toString(thread_->index), failure_);
    TSFUSER_THROW_UNLESS(std::runtime_error, !assertion_failed_, "{}", message);
    TSFUSER_ASSERT(false, "{}", message);
  }

  // The fiber of the next thread that is ready, or else an idle one, to start threads on.
  Fiber& nextFiber() {
    FiberPool& fibers = pool();
    if (!ready_.empty()) {
      enter(*ready_.back());
      ready_.pop_back();
      fiber_ = std::exchange(thread_->fiber, nullptr);
    } else if (!fibers.idle.empty()) {
      fiber_ = fibers.idle.back();
      fibers.idle.pop_back();
    } else {
      fiber_ = fibers.all.emplace_back(std::make_unique<Fiber>(&work)).get();
    }
    return *fiber_;
  }

  void enter(Thread& thread) {
    thread_ = &thread;
    thread.block->kernel->thread_index = thread.index;
    thread.block->kernel->lane = thread.lane;
  }

  // All that follows runs on fibers, where nothing may throw.

  static void work() {
    while (true) {
      running_grid->startThreads();
      pool().idle.push_back(running_grid->fiber_);
      running_grid->suspend();
    }
  }

  void startThreads() {
    while (ready_.empty() && started_ < threads_.size()) {
      enter(threads_[started_++]);
      BlockState& block = *thread_->block;
      block.kernel->run_thread();
      if (--block.running == 0 && !block.shared.release()) {
        fail([] { return "its block wrote outside its dynamic shared memory"; });
      }
    }
  }

  void suspend() {
    Fiber& own = *fiber_;
    own.switchTo(ready_.empty() ? host_ : nextFiber());
  }

  template <class Describe>
  void fail(const Describe& describe) {
    failure_ = describe();
    fiber_->switchTo(host_);
  }

  void wait(Scope scope, const void* call_site) {
    Barrier& barrier = scope == Scope::Warp    ? thread_->warp->barrier
                       : scope == Scope::Block ? thread_->block->barrier
                                               : cluster_barrier_;
    if (!barrier.waiting.empty() && barrier.call_site != call_site) {
      fail([] { return "it is at another barrier than the threads that it waits for"; });
    }
    if (barrier.expected == 1) {
      return;
    }
    barrier.call_site = call_site;
    barrier.waiting.push_back(thread_);
    thread_->fiber = fiber_;
    if (barrier.waiting.size() == barrier.expected) {
      ready_.insert(ready_.end(), barrier.waiting.rbegin(), barrier.waiting.rend());
      barrier.waiting.clear();
    }
    suspend();
  }

  uint32_t shuffle(uint32_t value, int source_lane) {
    Warp& warp = *thread_->warp;
    std::array<uint32_t, kWarpSize>& row = warp.values[thread_->shuffles++ % 2];
    row[thread_->lane] = value;
    wait(Scope::Warp, &warp);
    // The last warp of a block may lack some lanes.
    return static_cast<size_t>(source_lane) < warp.barrier.expected ? row[source_lane] : ~uint32_t{0};
  }

  void* sharedOf(const void* address, int rank) {
    if (rank == tsfuser_emulator::kAnyRank) {
      for (const BlockState& block : blocks_) {
        if (void* const same = block.shared.translate(address, block.shared)) {
          return same;
        }
      }
      return nullptr;
    }
    if (static_cast<size_t>(rank) >= blocks_.size()) {
      fail([&] { return fmt::format("its cluster has no block {}", rank); });
    }
    if (blocks_[rank].running == 0) {
      fail([&] { return fmt::format("it uses the shared memory of block {} of its cluster, which has ended", rank); });
    }
    void* const mapped = thread_->block->shared.translate(address, blocks_[rank].shared);
    if (mapped == nullptr) {
      fail([] { return "it sends to an address outside its shared memory"; });
    }
    return mapped;
  }

  std::string describe(Fault fault, const void* address, int64_t index, int64_t count) const {
    switch (fault) {
      case Fault::Assertion:
        return fmt::format("assertion failed: {}", static_cast<const char*>(address));
      case Fault::GlobalBounds: {
        const auto argument = std::find_if(arguments_.begin(), arguments_.end(), [&](const Argument& candidate) {
          return candidate.slot == reinterpret_cast<uintptr_t>(address);
        });
        return fmt::format("elements [{}, {} + {}) are out of bounds for parameter {}, which has {} bytes", index,
                           index, count, argument - arguments_.begin(),
                           argument != arguments_.end() ? argument->bytes : 0);
      }
      case Fault::ArrayBounds:
        return fmt::format("index {} is out of bounds for an array of registers or shared memory", index);
      case Fault::SharedBounds:
        return fmt::format("a vector of {} bytes is out of the bounds of shared memory", count);
      case Fault::Misaligned:
        return fmt::format("a vector of {} bytes is misaligned at {}", count, address);
      case Fault::DivisionByZero:
        break;
    }
    return "integer division by zero";
  }

  const std::string& name_;
  const LaunchShape shape_;
  const bool reverse_;
  std::vector<Argument> arguments_;
  std::vector<BlockState> blocks_;  // of one cluster
  std::vector<Thread> threads_;     // of one cluster, in the order that they start
  Barrier cluster_barrier_;

  size_t started_ = 0;
  std::vector<Thread*> ready_;  // the last goes first
  Thread* thread_ = nullptr;
  Fiber* fiber_ = nullptr;
  Fiber host_;
  std::string failure_;
  bool assertion_failed_ = false;
};

}  // namespace

void runGrid(const std::string& name, const std::vector<Block*>& copies, const LaunchShape& shape,
             const KernelArguments& arguments, bool reverse) {
  Grid(name, copies, shape, arguments, reverse).run();
}

}  // namespace tsfuser
