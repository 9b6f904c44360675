#include <pybind11/stl.h>

#include "fuser/ir/contiguity.h"
#include "jit_pass/autograd/node.h"
#include "jit_pass/ops/op_table.h"
#include "kernel_cache/diagnosis.h"
#include "kernel_cache/disk/disk_cache.h"
#include "kernel_cache/launch_log.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program.h"
#include "kernel_cache/stats.h"
#include "python/bindings.h"

namespace tsfuser::python {

namespace py = pybind11;

namespace {

bool dismissRecomputationStop() {
  const py::gil_scoped_acquire interpreter;
  const auto* pending = reinterpret_cast<PyTypeObject*>(PyErr_Occurred());
  if (pending == nullptr || std::string_view(pending->tp_name) != "_StopRecomputationError") {
    return false;
  }
  PyErr_Clear();
  return true;
}

}  // namespace

void bindRuntime(py::module_& module) {
  setRecomputationStopFilter(dismissRecomputationStop);
  module.def("counters", [] {
    const Counters& totals = counters();
    return py::make_tuple(totals.compiled.load(), totals.disk_hits.load(), totals.launches.load(),
                          totals.fallbacks.load(), totals.captures.load(), totals.replays.load(),
                          totals.replay_bytes.load());
  });
  module.def("compute_contiguity", &computeContiguity);
  module.def("last_refusal", &lastRefusal);
  module.def("is_emulating", [] { return options().emulate; });
  module.def("op_table", [] {
    constexpr std::array kKindNames{"Compute", "View", "InPlace", "Random", "Host", "Library"};
    std::vector<std::pair<std::string, const char*>> rows;
    for (const OpEntry& entry : opTable()) {
      if (entry.row->build) {
        rows.emplace_back(entry.name, kKindNames.at(static_cast<size_t>(entry.kind)));
      }
    }
    return rows;
  });

  py::class_<LaunchRecord>(module, "LaunchRecord")
      .def_readonly("name", &LaunchRecord::name)
      .def_readonly("source", &LaunchRecord::source)
      .def_readonly("reason", &LaunchRecord::reason)
      .def_readonly("scheduler", &LaunchRecord::scheduler)
      .def_readonly("vector_width", &LaunchRecord::vector_width)
      .def_readonly("registers", &LaunchRecord::registers)
      .def_readonly("local_bytes", &LaunchRecord::local_bytes)
      .def_readonly("bytes_moved", &LaunchRecord::bytes_moved)
      .def_property_readonly("grid", [](const LaunchRecord& launch) { return launch.shape.grid; })
      .def_property_readonly("block", [](const LaunchRecord& launch) { return launch.shape.block; })
      .def_property_readonly("cluster", [](const LaunchRecord& launch) { return launch.shape.cluster; })
      .def_property_readonly("shared_bytes", [](const LaunchRecord& launch) { return launch.shape.shared_bytes; })
      .def_property_readonly("starts_early", [](const LaunchRecord& launch) { return launch.shape.starts_early; });

  module.def("record_launches", [](const py::function& action) {
    const LaunchLog log;
    action();
    return log.records();
  });

  py::class_<DiskCacheInfo>(module, "DiskCacheInfo")
      .def_readonly("folder", &DiskCacheInfo::folder)
      .def_readonly("max_bytes", &DiskCacheInfo::max_bytes)
      .def_readonly("kernels", &DiskCacheInfo::kernels)
      .def_readonly("bytes", &DiskCacheInfo::bytes)
      .def_readonly("writable", &DiskCacheInfo::writable)
      .def_readonly("problem", &DiskCacheInfo::problem);
  module.def("disk_cache_info", [] { return diskCache().info(); });
  module.def("clear_disk_cache", [] { return diskCache().clear(); });

  py::class_<GpuReport>(module, "GpuReport")
      .def_readonly("name", &GpuReport::name)
      .def_readonly("compute_capability", &GpuReport::compute_capability)
      .def_readonly("problem", &GpuReport::problem);
  py::class_<CudaReport>(module, "CudaReport")
      .def_readonly("built_with_cuda", &CudaReport::built_with_cuda)
      .def_readonly("nvrtc_version", &CudaReport::nvrtc_version)
      .def_readonly("nvrtc_path", &CudaReport::nvrtc_path)
      .def_readonly("nvrtc_problem", &CudaReport::nvrtc_problem)
      .def_readonly("driver_version", &CudaReport::driver_version)
      .def_readonly("driver_problem", &CudaReport::driver_problem)
      .def_readonly("gpus", &CudaReport::gpus);
  module.def("diagnose_cuda", &diagnoseCuda);
}

}  // namespace tsfuser::python
