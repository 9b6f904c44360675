#include "jit_pass/call_log.h"

#include <pybind11/stl.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "fuser/ir/library_call.h"
#include "python/bindings.h"

namespace tsfuser::python {
namespace {

namespace py = pybind11;

void bindRecords(py::module_& module) {
  py::class_<SourceLine>(module, "SourceLine")
      .def_readonly("file", &SourceLine::file)
      .def_readonly("line", &SourceLine::line);
  py::class_<UnfusedOp>(module, "UnfusedOp")
      .def_readonly("op", &UnfusedOp::op)
      .def_readonly("where", &UnfusedOp::where)
      .def_readonly("reason", &UnfusedOp::reason);
  py::class_<StepCost>(module, "StepCost")
      .def_readonly("bytes", &StepCost::bytes)
      .def_readonly("host_time", &StepCost::host_time)
      .def_readonly("device_time", &StepCost::device_time);
  py::class_<StepRun>(module, "StepRun")
      .def_readonly("op", &StepRun::op)
      .def_readonly("where", &StepRun::where)
      .def_property_readonly("kernel", [](const StepRun& step) { return step.record.kernel; })
      .def_property_readonly("function",
                             [](const StepRun& step) { return step.record.kernel ? "" : step.record.function->name(); })
      .def_property_readonly("operand_sizes", [](const StepRun& step) { return step.record.operand_sizes; })
      .def_property_readonly("cost", [](const StepRun& step) { return step.record.cost; });
  py::class_<GroupRun>(module, "GroupRun")
      .def_readonly("ops", &GroupRun::ops)
      .def_readonly("where", &GroupRun::where)
      .def_readonly("steps", &GroupRun::steps)
      .def_readonly("is_backward", &GroupRun::is_backward)
      .def_property_readonly("obstacle_to_replay", [](const GroupRun& group) { return group.replay->obstacle; });
  py::class_<OpRun>(module, "OpRun")
      .def_readonly("op", &OpRun::op)
      .def_readonly("where", &OpRun::where)
      .def_readonly("cost", &OpRun::cost)
      .def_readonly("wait", &OpRun::wait)
      .def_readonly("node", &OpRun::node)
      .def_readonly("refusal", &OpRun::refusal);
  py::class_<CallLog::Events>(module, "CallEvents")
      .def_readonly("groups", &CallLog::Events::groups)
      .def_readonly("refused", &CallLog::Events::refused)
      .def_readonly("ops", &CallLog::Events::ops);
}

}  // namespace

void bindCallLog(py::module_& module) {
  bindRecords(module);
  // Calls `action` with a function that gives what has happened on this thread since it was last asked.
  module.def("record_calls", [](const py::function& action) {
    CallLog log;
    action(py::cpp_function([&log] { return log.take(); }));
  });
  // What the pass left out during `action`.
  module.def("record_pass", [](const py::function& action) {
    PassLog log;
    action();
    return std::move(log.unfused);
  });
  // `left_out`, and the other ops of the graph that ran last: the pass never saw those.
  module.def("with_unheard_ops", [](std::vector<UnfusedOp> left_out) {
    PassLog log;
    log.unfused = std::move(left_out);
    if (const std::shared_ptr<torch::jit::Graph> executed = torch::jit::lastExecutedOptimizedGraph()) {
      log.addUnheard(*executed);
    }
    return std::move(log.unfused);
  });
}

}  // namespace tsfuser::python
