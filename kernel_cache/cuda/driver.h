#pragma once

#include <cuda.h>

#include <optional>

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
  TSFUSER_SYMBOL(cuCtxGetDevice);
  TSFUSER_SYMBOL(cuCtxPushCurrent);
  TSFUSER_SYMBOL(cuCtxPopCurrent);
  TSFUSER_SYMBOL(cuThreadExchangeStreamCaptureMode);
  TSFUSER_SYMBOL(cuModuleLoadData);
  TSFUSER_SYMBOL(cuModuleUnload);
  TSFUSER_SYMBOL(cuModuleGetFunction);
  TSFUSER_SYMBOL(cuFuncGetAttribute);
  TSFUSER_SYMBOL(cuFuncSetAttribute);
  TSFUSER_SYMBOL(cuOccupancyMaxActiveClusters);
  TSFUSER_SYMBOL(cuLaunchKernel);
  TSFUSER_SYMBOL(cuLaunchKernelEx);
  TSFUSER_SYMBOL(cuMemAlloc);
  TSFUSER_SYMBOL(cuMemcpyDtoDAsync);
  TSFUSER_SYMBOL(cuMemsetD32Async);
  TSFUSER_SYMBOL(cuStreamSynchronize);
  TSFUSER_SYMBOL(cuStreamCreate);
  TSFUSER_SYMBOL(cuStreamGetId);
  TSFUSER_SYMBOL(cuStreamBeginCapture);
  TSFUSER_SYMBOL(cuStreamEndCapture);
  TSFUSER_SYMBOL(cuGraphInstantiateWithFlags);
  TSFUSER_SYMBOL(cuGraphLaunch);
  TSFUSER_SYMBOL(cuGraphDestroy);
  TSFUSER_SYMBOL(cuGraphExecDestroy);
  TSFUSER_SYMBOL(cuEventCreate);
  TSFUSER_SYMBOL(cuEventRecord);
  TSFUSER_SYMBOL(cuEventSynchronize);
  TSFUSER_SYMBOL(cuEventDestroy);
  // The headers of CUDA 12 and 13 declare different versions of this function. Every driver has the second.
  using GetCaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                                      size_t*);
  const GetCaptureInfo get_capture_info =
      reinterpret_cast<GetCaptureInfo>(findSymbol(library, "cuStreamGetCaptureInfo_v2"));
  // Null in a driver from before CUDA 12.4, which has no green contexts.
  decltype(&::cuStreamGetGreenCtx) const get_green_context =
      reinterpret_cast<decltype(&::cuStreamGetGreenCtx)>(dlsym(library, "cuStreamGetGreenCtx"));

  // Throws an error that names `action` and the driver's reason: c10::OutOfMemoryError if the GPU's memory is full,
  // and otherwise std::runtime_error.
  void check(CUresult result, const char* action) const;
  const char* describe(CUresult result) const;

  int version() const;  // 12040 for 12.4
  int deviceCount() const;
  CUdevice device(int index) const;
  int attribute(CUdevice device, CUdevice_attribute which) const;
  int architecture(CUdevice device) const;  // 90 for compute capability 9.0

  CUcontext currentContext() const;
  // Whether the thread's current context is a green context: a part of the primary context of `device`.
  bool isInGreenContextOf(CUdevice device) const;
  bool isInGreenContext(CUstream stream) const;
  // The number of the graph capture that `stream` takes part in, which no other capture of the process has.
  std::optional<uint64_t> captureOf(CUstream stream) const;
};

// Throws std::runtime_error if the driver is missing or does not start.
const Driver& driver();

// Makes `context` current while it lives, and then leaves the thread's stack of contexts as it was: it may be empty, or
// have another device's context or the host program's own on top.
class ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext context) : api_(api) {
    if (api.currentContext() != context) {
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

// While this lives, the thread may make calls that would otherwise spoil a graph capture on any thread, such as those
// that allocate device memory.
class RelaxedCaptureScope {
 public:
  explicit RelaxedCaptureScope(const Driver& api) : api_(api) {
    api.check(api.cuThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
  }
  RelaxedCaptureScope(const RelaxedCaptureScope&) = delete;
  RelaxedCaptureScope& operator=(const RelaxedCaptureScope&) = delete;
  ~RelaxedCaptureScope() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& api_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace tsfuser
