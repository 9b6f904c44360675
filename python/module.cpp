#include "python/bindings.h"

PYBIND11_MODULE(_C, module) {
  tsfuser::python::bindRuntime(module);
  tsfuser::python::bindScript(module);
}
