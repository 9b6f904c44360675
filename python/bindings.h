#pragma once

#include <pybind11/pybind11.h>

namespace tsfuser::python {

void bindRuntime(pybind11::module_& module);  // counters, the launch log, the disk cache and the diagnosis
void bindScript(pybind11::module_& module);   // the switches and optimize
void bindCallLog(pybind11::module_& module);  // what explain hears
void bindFx(pybind11::module_& module);       // writing and running the graphs that come from FX
void bindIr(pybind11::module_& ir);           // tensors, their ops and their schedules
void bindExecutor(pybind11::module_& ir);     // running what Python builds with those

}  // namespace tsfuser::python
