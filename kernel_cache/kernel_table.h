#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "fuser/codegen/device_headers.h"
#include "kernel_cache/device.h"

namespace tsfuser {

// The kernels that one device has loaded. They are never unloaded, since a captured CUDA graph may refer to them.
class KernelTable {
 public:
  using Kernel = std::shared_ptr<const CompiledKernel>;

  // The kernel for `name` and `source`. The first caller runs `load`; the others wait for its result or its exception.
  // A failure is not remembered.
  Kernel find(const std::string& name, const std::string& source, const std::function<Kernel()>& load);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_future<Kernel>> kernels_;
};

// The binary that `key` stands for, from the disk cache or else from `compile`. Counts the hit or the compile.
std::string binaryFor(const std::string& key, const std::function<std::string()>& compile);

// Stands for `headers` in a key.
std::string digestOf(const std::vector<DeviceHeader>& headers);

}  // namespace tsfuser
