#pragma once

#include <string>
#include <vector>

namespace tsfuser {

struct GpuReport {
  std::string name;
  std::string compute_capability;  // "9.0"
  std::string problem;             // why kernels cannot be compiled for it, or only to PTX
};

// What `python -m tsfuser doctor` tells of CUDA. Each `problem` is empty when all is well, and otherwise gives the
// cause.
struct CudaReport {
  bool built_with_cuda = false;  // if not, the rest is empty
  std::string nvrtc_version;     // "13.0"
  std::string nvrtc_path;
  std::string nvrtc_problem;
  std::string driver_version;  // the newest CUDA that it runs
  std::string driver_problem;
  std::vector<GpuReport> gpus;
};

// Opens NVRTC and the driver. It neither throws nor warns. For the cache, see diskCache().info().
CudaReport diagnoseCuda();

}  // namespace tsfuser
