#include "kernel_cache/launch_log.h"

#include <mutex>
#include <unordered_set>

namespace tsfuser {
namespace {

std::mutex mutex;  // guards the set of logs and their records

std::unordered_set<LaunchLog*>& logs() {
  static auto* const instance = new std::unordered_set<LaunchLog*>;
  return *instance;
}

}  // namespace

std::atomic<int> LaunchLog::count_{0};

LaunchLog::LaunchLog() {
  const std::lock_guard<std::mutex> lock(mutex);
  logs().insert(this);
  ++count_;
}

LaunchLog::~LaunchLog() {
  const std::lock_guard<std::mutex> lock(mutex);
  logs().erase(this);
  --count_;
}

void LaunchLog::record(const LaunchRecord& launch) {
  const std::lock_guard<std::mutex> lock(mutex);
  for (LaunchLog* log : logs()) {
    log->records_.push_back(launch);
  }
}

std::vector<LaunchRecord> LaunchLog::records() const {
  const std::lock_guard<std::mutex> lock(mutex);
  return records_;
}

}  // namespace tsfuser
