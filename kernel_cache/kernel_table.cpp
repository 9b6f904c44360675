#include "kernel_cache/kernel_table.h"

#include <fmt/format.h>

#include "kernel_cache/disk/disk_cache.h"
#include "kernel_cache/stats.h"

namespace tsfuser {

KernelTable::Kernel KernelTable::find(const std::string& name, const std::string& source,
                                      const std::function<Kernel()>& load) {
  const std::string key = name + '\n' + source;
  std::unique_lock<std::mutex> lock(mutex_);
  if (const auto known = kernels_.find(key); known != kernels_.end()) {
    const std::shared_future<Kernel> result = known->second;
    lock.unlock();
    return result.get();
  }
  std::promise<Kernel> promise;
  kernels_.emplace(key, promise.get_future());
  lock.unlock();
  try {
    Kernel kernel = load();
    promise.set_value(kernel);
    return kernel;
  } catch (...) {
    promise.set_exception(std::current_exception());
    lock.lock();
    kernels_.erase(key);
    throw;
  }
}

std::string binaryFor(const std::string& key, const std::function<std::string()>& compile) {
  DiskCache& disk = diskCache();
  if (std::optional<std::string> stored = disk.load(key)) {
    ++counters().disk_hits;
    return std::move(*stored);
  }
  std::string binary = compile();
  ++counters().compiled;
  disk.store(key, binary);
  return binary;
}

std::string digestOf(const std::vector<DeviceHeader>& headers) {
  std::string text;
  for (const DeviceHeader& header : headers) {
    text.append(header.name).append("\n").append(header.text);
  }
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

}  // namespace tsfuser
