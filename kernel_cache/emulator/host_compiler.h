#pragma once

#include <string>
#include <vector>

#include "fuser/codegen/device_headers.h"
#include "kernel_cache/emulator/include/emulator_block.h"

namespace tsfuser {

// Every kernel_cache/emulator/include/*.h, embedded by the build.
const std::vector<DeviceHeader>& emulatorHeaders();

// Everything that the result of compileForHost depends on.
std::string hostKey(const std::string& name, const std::string& source);

// A shared library that runs kernel `name` of the CUDA `source`, made by the `c++` on the PATH. Throws
// std::runtime_error with the compiler's log.
std::string compileForHost(const std::string& name, const std::string& source);

// Loads such a library for good. Each call loads another copy, with static data of its own.
tsfuser_emulator::Block& loadHostKernel(const std::string& binary);

}  // namespace tsfuser
