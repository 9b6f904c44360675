#pragma once

#include <cuda.h>

#include "kernel_cache/cuda/symbols.h"

namespace tsfuser {

// The CUDA driver. It is opened when first used, so that the library loads on a machine that has none.
struct Driver {
  void* const library;
  TSFUSER_SYMBOL(cuInit);
  TSFUSER_SYMBOL(cuGetErrorString);
  TSFUSER_SYMBOL(cuDriverGetVersion);
  TSFUSER_SYMBOL(cuDeviceGetCount);
  TSFUSER_SYMBOL(cuDeviceGet);
  TSFUSER_SYMBOL(cuDeviceGetName);
  TSFUSER_SYMBOL(cuDeviceGetAttribute);
  TSFUSER_SYMBOL(cuDevicePrimaryCtxRetain);
  TSFUSER_SYMBOL(cuCtxGetCurrent);
  TSFUSER_SYMBOL(cuCtxPushCurrent);
  TSFUSER_SYMBOL(cuCtxPopCurrent);
  TSFUSER_SYMBOL(cuThreadExchangeStreamCaptureMode);
  TSFUSER_SYMBOL(cuModuleLoadData);
  TSFUSER_SYMBOL(cuModuleGetFunction);
  TSFUSER_SYMBOL(cuFuncGetAttribute);
  TSFUSER_SYMBOL(cuFuncSetAttribute);
  TSFUSER_SYMBOL(cuLaunchKernel);
  TSFUSER_SYMBOL(cuLaunchKernelEx);
  TSFUSER_SYMBOL(cuMemsetD32Async);
  TSFUSER_SYMBOL(cuStreamIsCapturing);
  TSFUSER_SYMBOL(cuStreamSynchronize);

  // Throws std::runtime_error that names `action` and the driver's reason.
  void check(CUresult result, const char* action) const;
  const char* describe(CUresult result) const;

  int version() const;  // 12040 for 12.4
  int deviceCount() const;
  CUdevice device(int index) const;
  int attribute(CUdevice device, CUdevice_attribute which) const;
  int architecture(CUdevice device) const;  // 90 for compute capability 9.0
};

// Throws std::runtime_error if the driver is missing or does not start.
const Driver& driver();

// Makes `context` current while it lives, and then leaves the thread's stack of contexts as it was: it may be empty, or
// have another device's context or the host program's own on top.
class ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext context) : api_(api) {
    CUcontext current = nullptr;
    api.cuCtxGetCurrent(&current);
    if (current != context) {
      api.check(api.cuCtxPushCurrent(context), "making the device's context current");
      pushed_ = true;
    }
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (pushed_) {
      CUcontext popped = nullptr;
      api_.cuCtxPopCurrent(&popped);
    }
  }

 private:
  const Driver& api_;
  bool pushed_ = false;
};

}  // namespace tsfuser
