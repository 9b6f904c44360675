#pragma once

#include <cstddef>
#include <vector>

#include "kernel_cache/emulator/include/emulator_block.h"

namespace tsfuser {

// One emulated block's static and dynamic shared memory. It holds poison whenever no block is using it.
class SharedMemory {
 public:
  void attach(tsfuser_emulator::Block& kernel, size_t dynamic_bytes);

  // Ends a block's use of the memory. False if the block wrote just outside the dynamic part.
  bool release();

  // The place in `other` that corresponds to `address`, or null if that is not in this memory.
  void* translate(const void* address, const SharedMemory& other) const;

 private:
  tsfuser_emulator::Block* kernel_ = nullptr;
  std::vector<unsigned char> dynamic_;  // with a margin at each end
};

}  // namespace tsfuser
