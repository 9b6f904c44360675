#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace tsfuser {

class TrustedFolder;

struct DiskCacheInfo {
  std::string folder;
  int64_t max_bytes = 0;
  int64_t kernels = 0;
  int64_t bytes = 0;
  bool writable = false;  // a missing folder counts as writable if it could be made
  std::string problem;    // why nothing is read from the folder; empty if all is well
};

// Compiled kernels, one file each, in a folder that any number of threads and processes may share. It never makes a
// caller fail: a damaged file is a miss, and a folder that cannot be used gives one warning.
class DiskCache {
 public:
  // Off if `max_bytes` is 0.
  DiskCache(std::string folder, int64_t max_bytes);

  std::optional<std::string> load(std::string_view key);
  // Then removes the least recently used files, if the folder has passed its size.
  void store(std::string_view key, std::string_view binary);

  // Changes nothing, and does not warn.
  DiskCacheInfo info() const;
  // Removes the cache's own files and nothing else, and gives the number of kernels removed. Throws std::runtime_error
  // with the cause if the folder cannot be changed.
  int64_t clear();

 private:
  void warnOnce(const char* consequence, const std::exception& cause);
  void makeRoom(const TrustedFolder& folder, int64_t added_bytes);

  const std::string folder_;
  const int64_t max_bytes_;
  std::atomic<bool> warned_{false};
  std::mutex mutex_;
  int64_t bytes_until_listing_ = 0;
};

// The cache that the options in force name.
DiskCache& diskCache();

}  // namespace tsfuser
