#pragma once

#include <string>
#include <vector>

#include "kernel_cache/device.h"
#include "kernel_cache/emulator/include/emulator_block.h"

namespace tsfuser {

// The byte that fills fresh memory: NaN in every floating type, and -1 as an index.
constexpr unsigned char kPoison = 0xff;

inline int64_t volume(const std::array<uint32_t, 3>& size) {
  return int64_t{size[0]} * size[1] * size[2];
}

// Runs every thread of a launch. `copies` has a loaded copy of the kernel for each block of a cluster. A failed
// assertion throws std::runtime_error, and any other fault InternalError. Calls must not overlap.
void runGrid(const std::string& name, const std::vector<tsfuser_emulator::Block*>& copies, const LaunchShape& shape,
             const KernelArguments& arguments, bool reverse);

}  // namespace tsfuser
