#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

Buffer* Kernel::addLocal(std::string name, DataType dtype, const Index& size) {
  Buffer& buffer = buffers.emplace_back();
  buffer.name = std::move(name);
  buffer.dtype = dtype;
  buffer.size = size;
  return &buffer;
}

Buffer* Kernel::addShared(std::string name, DataType dtype, const Index& size) {
  Buffer* buffer = addLocal(std::move(name), dtype, size);
  buffer->memory = MemoryType::Shared;
  buffer->offset = shared_bytes;
  shared_bytes = shared_bytes + ceilDiv(size * sizeOf(dtype), kMaxVectorBytes) * kMaxVectorBytes;
  return buffer;
}

Index Kernel::threadsPerBlock() const {
  Index threads = 1;
  for (const ParallelType type : kThreadTypes) {
    threads = threads * launch.at(type).extent;
  }
  return threads;
}

}  // namespace tsfuser::lower
