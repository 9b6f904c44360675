#include "kernel_cache/disk/disk_cache.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <random>

#include "kernel_cache/disk/entry_format.h"
#include "kernel_cache/disk/folder.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

using File = TrustedFolder::File;

constexpr std::string_view kKernelSuffix = ".tsfuser-kernel";
constexpr std::string_view kPartialSuffix = ".tsfuser-partial";
constexpr size_t kHexDigits = 16;
constexpr int64_t kMaxFileBytes = int64_t{256} << 20;
constexpr const char* kNoFolder = "neither XDG_CACHE_HOME nor HOME is set";

std::string fileName(uint64_t number, std::string_view suffix) {
  return fmt::format("{:0{}x}{}", number, kHexDigits, suffix);
}

std::string kernelFileName(std::string_view key) {
  return fileName(std::hash<std::string_view>()(key), kKernelSuffix);
}

bool isNamed(const File& file, std::string_view suffix) {
  return file.name.find_first_not_of("0123456789abcdef") == kHexDigits && file.name.substr(kHexDigits) == suffix;
}

// Whether the process that was writing `file` must have died.
bool isAbandoned(const File& file) {
  const auto limit = std::chrono::system_clock::now().time_since_epoch() - std::chrono::hours(1);
  return isNamed(file, kPartialSuffix) && std::chrono::nanoseconds(file.modified_ns) < limit;
}

bool canBeMade(std::filesystem::path path) {
  while (!std::filesystem::exists(path) && path.has_relative_path()) {
    path = path.parent_path();
  }
  return eaccess(path.c_str(), W_OK) == 0;
}

}  // namespace

DiskCache::DiskCache(std::string folder, int64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}

std::optional<std::string> DiskCache::load(std::string_view key) {
  try {
    const std::optional<TrustedFolder> folder = max_bytes_ > 0 ? TrustedFolder::open(folder_) : std::nullopt;
    const std::optional<std::string> bytes = folder ? folder->read(kernelFileName(key), kMaxFileBytes) : std::nullopt;
    return bytes ? decodeEntry(key, *bytes) : std::nullopt;
  } catch (const std::runtime_error& error) {
    warnOnce("is not using", error);
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view binary) {
  const std::string bytes = encodeEntry(key, binary);
  const auto size = static_cast<int64_t>(bytes.size());
  if (size > std::min(max_bytes_, kMaxFileBytes)) {
    return;
  }
  try {
    if (folder_.empty()) {
      throw std::runtime_error(kNoFolder);
    }
    const TrustedFolder folder = TrustedFolder::create(folder_);
    // Process numbers would not do: containers that share a folder share those too.
    std::random_device random;
    const uint64_t unique = std::uniform_int_distribution<uint64_t>()(random);
    folder.write(kernelFileName(key), fileName(unique, kPartialSuffix), bytes);
    makeRoom(folder, size);
  } catch (const std::runtime_error& error) {
    warnOnce("cannot keep new kernels in", error);
  }
}

// A large folder is slow to list. So a process lists it at its first store, and then only when it has itself used up
// the room that was left, or written a sixteenth of the limit, which bounds what other processes can add unseen.
void DiskCache::makeRoom(const TrustedFolder& folder, int64_t added_bytes) {
  const std::lock_guard<std::mutex> lock(mutex_);
  bytes_until_listing_ -= added_bytes;
  if (bytes_until_listing_ >= 0) {
    return;
  }
  std::vector<File> kernels;
  int64_t total = 0;
  for (File& file : folder.list()) {
    if (isAbandoned(file)) {
      folder.remove(file.name);
    } else if (isNamed(file, kKernelSuffix)) {
      total += file.bytes;
      kernels.push_back(std::move(file));
    }
  }
  const int64_t step = max_bytes_ / 16;
  if (total > max_bytes_) {
    std::sort(kernels.begin(), kernels.end(),
              [](const File& a, const File& b) { return a.modified_ns > b.modified_ns; });
    for (; total > max_bytes_ - step; kernels.pop_back()) {
      folder.remove(kernels.back().name);
      total -= kernels.back().bytes;
    }
  }
  bytes_until_listing_ = std::min(step, max_bytes_ - total);
}

DiskCacheInfo DiskCache::info() const {
  DiskCacheInfo result;
  result.folder = folder_;
  result.max_bytes = max_bytes_;
  if (folder_.empty()) {
    result.problem = kNoFolder;
    return result;
  }
  try {
    const std::optional<TrustedFolder> folder = TrustedFolder::open(folder_);
    result.writable = folder ? folder->writable() : canBeMade(folder_);
    for (const File& file : folder ? folder->list() : std::vector<File>()) {
      if (isNamed(file, kKernelSuffix)) {
        ++result.kernels;
        result.bytes += file.bytes;
      }
    }
  } catch (const std::runtime_error& error) {
    result.problem = error.what();
  }
  return result;
}

int64_t DiskCache::clear() {
  try {
    const std::optional<TrustedFolder> folder = TrustedFolder::open(folder_);
    int64_t removed = 0;
    for (const File& file : folder ? folder->list() : std::vector<File>()) {
      if (isNamed(file, kKernelSuffix)) {
        removed += folder->remove(file.name) ? 1 : 0;
      } else if (isAbandoned(file)) {
        folder->remove(file.name);
      }
    }
    return removed;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot clear the cache folder '{}': {}", folder_, error.what()));
  }
}

void DiskCache::warnOnce(const char* consequence, const std::exception& cause) {
  if (!warned_.exchange(true)) {
    TORCH_WARN(
        fmt::format("tsfuser {} the cache folder '{}': {}. Each process will compile its own kernels. "
                    "TSFUSER_CACHE_DIR names another folder, and TSFUSER_CACHE_MAX_MB=0 turns the cache off.",
                    consequence, folder_, cause.what()));
  }
}

DiskCache& diskCache() {
  static std::mutex mutex;
  static auto* const caches = new std::map<std::pair<std::string, int64_t>, DiskCache>;
  const Options& switches = options();
  const std::lock_guard<std::mutex> lock(mutex);
  return caches
      ->try_emplace({switches.cache_dir, switches.cache_max_bytes}, switches.cache_dir, switches.cache_max_bytes)
      .first->second;
}

}  // namespace tsfuser
