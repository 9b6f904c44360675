#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "kernel_cache/device.h"

namespace tsfuser {

struct LaunchRecord {
  std::string name;
  std::string source;
  std::string scheduler;
  int64_t vector_width = 1;
  LaunchShape shape;
  int registers = 0;
  int local_bytes = 0;
  int64_t bytes_moved = 0;
  std::string reason = {};  // as in KernelSource
};

// Collects the launches made while it lives. It hears every thread, because autograd runs backward on threads of its
// own. Logs may overlap, and each gets every record.
class LaunchLog {
 public:
  LaunchLog();
  ~LaunchLog();
  LaunchLog(const LaunchLog&) = delete;
  LaunchLog& operator=(const LaunchLog&) = delete;

  // Whether anybody is listening, and so whether a record is worth making.
  static bool active() { return count_.load(std::memory_order_relaxed) > 0; }
  static void record(const LaunchRecord& launch);

  std::vector<LaunchRecord> records() const;

 private:
  static std::atomic<int> count_;
  std::vector<LaunchRecord> records_;
};

}  // namespace tsfuser
