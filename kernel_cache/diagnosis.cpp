#include "kernel_cache/diagnosis.h"

#ifdef TSFUSER_WITH_CUDA

#include <c10/util/Exception.h>

#include <array>

#include "kernel_cache/cuda/driver.h"
#include "kernel_cache/cuda/nvrtc.h"

namespace tsfuser {
namespace {

std::string dotted(int cuda_version) {
  return fmt::format("{}.{}", cuda_version / 1000, cuda_version % 1000 / 10);
}

// What `step` throws, or an empty string.
template <class Step>
std::string problemOf(const Step& step) {
  try {
    step();
    return "";
  } catch (const c10::OutOfMemoryError& error) {
    return error.what_without_backtrace();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

GpuReport diagnoseGpu(CUdevice device) {
  std::array<char, 256> name{};
  driver().check(driver().cuDeviceGetName(name.data(), name.size(), device), "reading a device's name");
  const int architecture = driver().architecture(device);
  return {name.data(), fmt::format("{}.{}", architecture / 10, architecture % 10), problemOf([&] {
            TSFUSER_THROW_UNLESS(std::runtime_error, !nvrtcTarget(architecture).ptx,
                                 "NVRTC is older than this GPU, so kernels go through PTX and load slowly. Install a "
                                 "newer torch, or set TSFUSER_NVRTC to a newer libnvrtc.so");
          })};
}

}  // namespace

CudaReport diagnoseCuda() {
  CudaReport report;
  report.built_with_cuda = true;
  report.nvrtc_problem = problemOf([&] {
    report.nvrtc_version = dotted(nvrtcInfo().version);
    report.nvrtc_path = nvrtcInfo().path;
  });
  report.driver_problem = problemOf([&] {
    report.driver_version = dotted(driver().version());
    for (int index = 0; index < driver().deviceCount(); ++index) {
      report.gpus.push_back(diagnoseGpu(driver().device(index)));
    }
  });
  return report;
}

}  // namespace tsfuser

#else

tsfuser::CudaReport tsfuser::diagnoseCuda() {
  return {};
}

#endif
