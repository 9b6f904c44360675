#pragma once

#include <string>

namespace tsfuser {

// The first of these functions to be called opens NVRTC. Each throws std::runtime_error, with the way to mend it, if
// NVRTC is missing. None needs a GPU.

struct NvrtcInfo {
  std::string path;
  int version = 0;  // 12040 for 12.4, as the driver writes its own
};

const NvrtcInfo& nvrtcInfo();

struct NvrtcTarget {
  int architecture = 0;  // 90 for compute capability 9.0
  bool ptx = false;      // PTX for the driver to finish, in place of a cubin
};

// A cubin for `architecture` if NVRTC knows it, and otherwise PTX for the newest older one that it knows.
NvrtcTarget nvrtcTarget(int architecture);

// Everything that the result of compileWithNvrtc depends on.
std::string nvrtcKey(const std::string& source, const NvrtcTarget& target);

// Throws std::runtime_error with the compiler's log.
std::string compileWithNvrtc(const std::string& source, const NvrtcTarget& target);

}  // namespace tsfuser
