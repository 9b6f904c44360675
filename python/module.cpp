#include "python/bindings.h"

PYBIND11_MODULE(_C, module) {
  tsfuser::python::bindRuntime(module);
  tsfuser::python::bindScript(module);
  tsfuser::python::bindCallLog(module);
  tsfuser::python::bindFx(module);
  pybind11::module_ ir = module.def_submodule("ir");
  tsfuser::python::bindIr(ir);
  tsfuser::python::bindExecutor(ir);
}
