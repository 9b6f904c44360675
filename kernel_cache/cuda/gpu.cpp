#include "kernel_cache/cuda/gpu.h"

// c10's CUDA headers need the compiler's crt/ folder, which torch's packages do not bring. This C interface does not.
#define USE_CUDA
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

namespace tsfuser {

CUcontext Gpu::workContext() const {
  CUcontext current = api.currentContext();
  return current == primary_context || api.isInGreenContextOf(device) ? current : primary_context;
}

CUstream Gpu::stream() const {
  void* stream = nullptr;
  TSFUSER_THROW_UNLESS(std::runtime_error, aoti_torch_get_current_cuda_stream(index, &stream) == AOTI_TORCH_SUCCESS,
                       "PyTorch has no current stream for cuda:{}", int{index});
  return static_cast<CUstream>(stream);
}

}  // namespace tsfuser
