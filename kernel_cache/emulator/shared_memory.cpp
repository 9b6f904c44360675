#include "kernel_cache/emulator/shared_memory.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernel_cache/emulator/grid.h"

namespace tsfuser {
namespace {

constexpr size_t kMarginBytes = 4096;

bool isPoison(const unsigned char* margin) {
  return margin[0] == kPoison && std::memcmp(margin, margin + 1, kMarginBytes - 1) == 0;
}

}  // namespace

void SharedMemory::attach(tsfuser_emulator::Block& kernel, size_t dynamic_bytes) {
  kernel_ = &kernel;
  dynamic_.assign(dynamic_bytes + 2 * kMarginBytes, kPoison);
  kernel.dynamic_shared_begin = dynamic_.data() + kMarginBytes;
  kernel.dynamic_shared_end = kernel.dynamic_shared_begin + dynamic_bytes;
  release();
}

bool SharedMemory::release() {
  std::fill(kernel_->static_shared_begin, kernel_->static_shared_end, kPoison);
  std::fill(kernel_->dynamic_shared_begin, kernel_->dynamic_shared_end, kPoison);
  return isPoison(dynamic_.data()) && isPoison(kernel_->dynamic_shared_end);
}

void* SharedMemory::translate(const void* address, const SharedMemory& other) const {
  const auto within = [&](const unsigned char* begin, const unsigned char* end, unsigned char* other_begin) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    return offset < static_cast<uintptr_t>(end - begin) ? other_begin + offset : nullptr;
  };
  void* const found =
      within(kernel_->static_shared_begin, kernel_->static_shared_end, other.kernel_->static_shared_begin);
  return found != nullptr
             ? found
             : within(kernel_->dynamic_shared_begin, kernel_->dynamic_shared_end, other.kernel_->dynamic_shared_begin);
}

}  // namespace tsfuser
