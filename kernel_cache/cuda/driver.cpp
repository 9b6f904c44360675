#include "kernel_cache/cuda/driver.h"

#include <c10/util/Exception.h>

namespace tsfuser {

void Driver::check(CUresult result, const char* action) const {
  TORCH_CHECK_WITH(OutOfMemoryError, result != CUDA_ERROR_OUT_OF_MEMORY, "CUDA out of memory, when ", action,
                   ". The driver cannot use what PyTorch has cached, which torch.cuda.empty_cache() gives back.");
  TSFUSER_THROW_UNLESS(std::runtime_error, result == CUDA_SUCCESS, "CUDA error: {}, when {}", describe(result), action);
}

const char* Driver::describe(CUresult result) const {
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  return reason != nullptr ? reason : "unknown error";
}

int Driver::version() const {
  int result = 0;
  check(cuDriverGetVersion(&result), "asking for the driver's version");
  return result;
}

int Driver::deviceCount() const {
  int result = 0;
  check(cuDeviceGetCount(&result), "counting the devices");
  return result;
}

CUdevice Driver::device(int index) const {
  CUdevice result = 0;
  check(cuDeviceGet(&result, index), "finding a device");
  return result;
}

int Driver::attribute(CUdevice device, CUdevice_attribute which) const {
  int result = 0;
  check(cuDeviceGetAttribute(&result, which, device), "reading a device's properties");
  return result;
}

int Driver::architecture(CUdevice device) const {
  return attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

CUcontext Driver::currentContext() const {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context;
}

bool Driver::isInGreenContextOf(CUdevice device) const {
  // The null stream belongs to whichever context is current. With none, the queries fail.
  CUdevice current = 0;
  return isInGreenContext(nullptr) && cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device;
}

bool Driver::isInGreenContext(CUstream stream) const {
  CUgreenCtx green = nullptr;
  return get_green_context != nullptr && get_green_context(stream, &green) == CUDA_SUCCESS && green != nullptr;
}

std::optional<uint64_t> Driver::captureOf(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t number = 0;
  check(get_capture_info(stream, &status, &number, nullptr, nullptr, nullptr),
        "asking whether a stream is being captured");
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? std::nullopt : std::optional<uint64_t>(number);
}

const Driver& driver() {
  static const Driver instance = [] {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    TSFUSER_THROW_UNLESS(std::runtime_error, library != nullptr, "the NVIDIA driver cannot be loaded ({})", dlerror());
    const Driver api{library};
    api.check(api.cuInit(0), "starting the driver");
    return api;
  }();
  return instance;
}

}  // namespace tsfuser
