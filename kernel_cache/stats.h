#pragma once

#include <atomic>
#include <cstdint>

namespace tsfuser {

// Totals since the process started.
struct Counters {
  std::atomic<int64_t> compiled{0};   // kernels that went through a compiler
  std::atomic<int64_t> disk_hits{0};  // kernels read from the disk cache instead
  std::atomic<int64_t> launches{0};
  std::atomic<int64_t> fallbacks{0};     // calls of a group that ran unfused
  std::atomic<int64_t> captures{0};      // graphs that were captured to be replayed
  std::atomic<int64_t> replays{0};       // calls of a group that were replays
  std::atomic<int64_t> replay_bytes{0};  // what the graphs and their arenas hold now
};

Counters& counters();

}  // namespace tsfuser
