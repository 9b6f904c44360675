#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind.h>

#include "jit_pass/optimize.h"
#include "jit_pass/switches.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/background.h"
#include "python/bindings.h"

namespace tsfuser::python {
namespace {

namespace py = pybind11;
namespace jit = torch::jit;

py::list toPython(const jit::Stack& values) {
  py::list list;
  for (const c10::IValue& value : values) {
    list.append(jit::toPyObject(value));
  }
  return list;
}

void setComparisonCallback(bool run_unfused, py::function callback) {
  // The last owner may be a thread that does not hold the GIL.
  const std::shared_ptr<py::function> held(new py::function(std::move(callback)), [](py::function* function) {
    const py::gil_scoped_acquire gil;
    delete function;
  });
  const auto hear = [held](const jit::Stack& fused, const jit::Stack& unfused, const std::string& graph) {
    const py::gil_scoped_acquire gil;
    try {
      (*held)(toPython(fused), toPython(unfused), graph);
    } catch (const py::error_already_set& error) {
      throw std::runtime_error(error.what());
    }
  };
  setComparison(std::make_shared<Comparison>(Comparison{run_unfused, hear}));
}

void bindSwitches(py::module_& module) {
  // These read the environment, and the wrapper turns what they warn of into Python's warnings.
  module.def("reload_options", torch::wrap_pybind_function([] { reloadOptions(); }));
  module.def("read_environment", torch::wrap_pybind_function([] {
               options();
               isEnabled();
             }));
  module.def("is_enabled", &isEnabled);
  module.def("set_enabled", &setEnabled);
  module.def("can_be_enabled", &canBeEnabled);
  module.def("set_compiles_in_background", &setCompilesInBackground);
  module.def("wait_for_compiling", &waitForCompiling, py::call_guard<py::gil_scoped_release>());
  module.def("stop_compiling", &stopBackground, py::call_guard<py::gil_scoped_release>());
  module.def("fuses_single_ops", &fusesSingleOps);
  module.def("set_fuses_single_ops", &setFusesSingleOps);
  module.def("fuses_horizontally", &fusesHorizontally);
  module.def("set_fuses_horizontally", &setFusesHorizontally);
  module.def("is_skipped", py::overload_cast<const std::string&>(&isSkipped));
  module.def("set_skipped", &setSkipped);
  module.def("set_comparison_callback", &setComparisonCallback);
  module.def("clear_comparison_callback", [] { setComparison(nullptr); });
}

// A script that calls a function holds only its address, as TorchScript never frees those that it compiles itself. So a
// function that Python drops is made anew in the same place. That keeps its code, and frees its executors with their
// groups and all the memory that those hold.
jit::StrongFunctionPtr withLastingCode(const jit::StrongFunctionPtr& function) {
  const auto* const kept = new jit::StrongFunctionPtr(function);
  const auto renew = [kept](jit::CompilationUnit*) {
    jit::GraphFunction& old = jit::toGraphFunction(*kept->function_);
    const c10::QualifiedName name = old.qualname();
    const std::shared_ptr<jit::Graph> graph = old.graph();
    const c10::FunctionSchema schema = old.getSchema();
    old.~GraphFunction();
    (new (&old) jit::GraphFunction(name, graph, nullptr))->setSchema(schema);
  };
  return {std::shared_ptr<jit::CompilationUnit>(kept->cu_.get(), renew), kept->function_};
}

}  // namespace

void bindScript(py::module_& module) {
  bindSwitches(module);
  module.def("optimize_module", [](const jit::Module& original) { return optimize(original); });
  // The copy may use classes that belong to the original's compilation unit.
  module.def(
      "optimize_function",
      [](const jit::StrongFunctionPtr& original) { return withLastingCode(optimize(*original.function_)); },
      py::keep_alive<0, 1>());
  module.def("fresh_module", [](const jit::Module& original) { return freshCopy(original); });
  module.def("fresh_copy", [](const jit::StrongFunctionPtr& original) { return freshCopy(*original.function_); });
  module.def("fresh_copy", [](const jit::Method& original) { return freshCopy(original.function()); });
}

}  // namespace tsfuser::python
