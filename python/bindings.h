#pragma once

#include <pybind11/pybind11.h>

namespace tsfuser::python {

void bindRuntime(pybind11::module_& module);  // counters, options and the launch log
void bindScript(pybind11::module_& module);   // the switches, optimize and the pass's log

}  // namespace tsfuser::python
