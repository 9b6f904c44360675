// Which of the devices serves a tensor.

#include "kernel_cache/cuda/cuda_device.h"
#include "kernel_cache/device.h"
#include "kernel_cache/emulator/emulator.h"
#include "kernel_cache/options.h"

namespace tsfuser {

Device* deviceFor(c10::Device where) {
#ifdef TSFUSER_WITH_CUDA
  if (where.is_cuda()) {
    return cudaDevice(where.index());
  }
#endif
  const Options& switches = options();
  return where.is_cpu() && switches.emulate ? &emulator(switches.emulator) : nullptr;
}

}  // namespace tsfuser
