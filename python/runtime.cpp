#include <pybind11/stl.h>

#include "fuser/ir/contiguity.h"
#include "jit_pass/ops/op_table.h"
#include "kernel_cache/launch_log.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program.h"
#include "kernel_cache/stats.h"
#include "python/bindings.h"

namespace tsfuser::python {

namespace py = pybind11;

void bindRuntime(py::module_& module) {
  module.def("counters", [] {
    const Counters& totals = counters();
    return py::make_tuple(totals.compiled.load(), totals.disk_hits.load(), totals.launches.load(),
                          totals.fallbacks.load());
  });
  module.def("compute_contiguity", &computeContiguity);
  module.def("last_refusal", &lastRefusal);
  module.def("is_emulating", [] { return options().emulate; });
  module.def("op_table", [] {
    constexpr std::array kKindNames{"Compute", "View", "InPlace", "Random", "Host"};
    std::vector<std::pair<std::string, const char*>> rows;
    for (const OpEntry& entry : opTable()) {
      rows.emplace_back(entry.name, kKindNames.at(static_cast<size_t>(entry.kind)));
    }
    return rows;
  });

  py::class_<LaunchRecord>(module, "LaunchRecord")
      .def_readonly("name", &LaunchRecord::name)
      .def_readonly("source", &LaunchRecord::source)
      .def_readonly("scheduler", &LaunchRecord::scheduler)
      .def_readonly("vector_width", &LaunchRecord::vector_width)
      .def_readonly("registers", &LaunchRecord::registers)
      .def_readonly("local_bytes", &LaunchRecord::local_bytes)
      .def_readonly("bytes_moved", &LaunchRecord::bytes_moved)
      .def_property_readonly("grid", [](const LaunchRecord& launch) { return launch.shape.grid; })
      .def_property_readonly("block", [](const LaunchRecord& launch) { return launch.shape.block; })
      .def_property_readonly("cluster", [](const LaunchRecord& launch) { return launch.shape.cluster; })
      .def_property_readonly("shared_bytes", [](const LaunchRecord& launch) { return launch.shape.shared_bytes; });

  module.def("record_launches", [](const py::function& action) {
    const LaunchLog log;
    action();
    return log.records();
  });
}

}  // namespace tsfuser::python
