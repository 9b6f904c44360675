#include "kernel_cache/cuda/driver.h"

namespace tsfuser {

void Driver::check(CUresult result, const char* action) const {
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
