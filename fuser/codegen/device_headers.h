#pragma once

#include <vector>

namespace tsfuser {

struct DeviceHeader {
  const char* name;  // as a kernel includes it: "tsfuser/base.cuh"
  const char* text;
};

// Every fuser/device/*.cuh, sorted by name. The build embeds them, so the library needs no files at run time.
const std::vector<DeviceHeader>& deviceHeaders();

}  // namespace tsfuser
