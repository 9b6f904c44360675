#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include "jit_pass/script/stored_inputs.h"
#include "python/bindings.h"
#include "python/graph_writer.h"

namespace tsfuser::python {
namespace {

namespace py = pybind11;
namespace jit = torch::jit;

// A value of the graph that is being written. It is valid until its writer finishes.
struct Handle {
  jit::Value* value;
};

using Handles = std::vector<Handle>;
using Names = std::vector<std::string>;

GraphWriter::Values valuesOf(const Handles& handles) {
  GraphWriter::Values values;
  std::transform(handles.begin(), handles.end(), std::back_inserter(values), std::mem_fn(&Handle::value));
  return values;
}

Handles handlesOf(const GraphWriter::Values& values) {
  Handles handles;
  std::transform(values.begin(), values.end(), std::back_inserter(handles), [](auto* value) { return Handle{value}; });
  return handles;
}

// A carved graph in TorchScript's interpreter. With no executor, nothing profiles, rewrites or differentiates it, so
// the ops outside its groups run just as in eager.
class CarvedGraph {
 public:
  explicit CarvedGraph(std::shared_ptr<jit::Graph> graph) : graph_(std::move(graph)), code_(graph_, "tsfuser") {}

  py::tuple run(const py::tuple& arguments) const {
    TORCH_CHECK_TYPE(arguments.size() == graph_->inputs().size(), "the graph takes ", graph_->inputs().size(),
                     " arguments, not ", arguments.size());
    jit::Stack stack;
    stack.reserve(arguments.size());
    for (size_t k = 0; k < arguments.size(); ++k) {
      stack.push_back(jit::toIValue(arguments[k], graph_->inputs()[k]->type()));
    }
    {
      const py::gil_scoped_release released;
      jit::InterpreterState(code_).run(stack);
    }
    py::tuple results(stack.size());
    for (size_t k = 0; k < stack.size(); ++k) {
      results[k] = jit::toPyObject(std::move(stack[k]));
    }
    return results;
  }

 private:
  std::shared_ptr<jit::Graph> graph_;
  jit::Code code_;
};

// As a profile does, this only steers the carving.
void describeTensor(Handle tensor, c10::ScalarType dtype, c10::Device device, const std::vector<int64_t>& sizes,
                    const std::vector<int64_t>& strides) {
  tensor.value->setType(c10::TensorType::create(dtype, device, c10::VaryingShape<int64_t>(sizes),
                                                c10::VaryingShape<int64_t>(strides), /*requires_grad=*/std::nullopt));
}

void bindWriter(py::module_& module) {
  using Arm = std::function<Handles()>;
  py::class_<GraphWriter>(module, "GraphWriter")
      .def(py::init<bool>(), py::kw_only(), py::arg("is_method"))
      .def("locate",
           [](GraphWriter& writer, const std::string& file, int64_t line, const std::string& text) {
             writer.locate({file, line, text});
           })
      .def("input", [](GraphWriter& writer, const std::string& name,
                       const std::string& type) { return Handle{writer.input(name, type)}; })
      .def("constant",
           [](GraphWriter& writer, py::handle value, const std::string& type) {
             return Handle{writer.constant(jit::toIValue(value, writer.typeNamed(type)))};
           })
      .def("add_state", &GraphWriter::addState)
      .def("read_state", [](GraphWriter& writer, const Names& path) { return Handle{writer.readState(path)}; })
      .def("node", [](GraphWriter& writer, const std::string& kind, const Handles& inputs,
                      const Names& types) { return handlesOf(writer.node(kind, valuesOf(inputs), types)); })
      .def("op", [](GraphWriter& writer, const std::string& kind, const Handles& inputs,
                    const Names& names) { return handlesOf(writer.op(kind, valuesOf(inputs), names)); })
      .def("branch",
           [](GraphWriter& writer, Handle condition, const Arm& if_true, const Arm& if_false) {
             return handlesOf(writer.branch(
                 condition.value, [&] { return valuesOf(if_true()); }, [&] { return valuesOf(if_false()); }));
           })
      .def("with_grad_mode", &GraphWriter::withGradMode)
      .def("finish_graph", torch::wrap_pybind_function([](GraphWriter& writer, const Handles& results) {
             return std::make_unique<CarvedGraph>(writer.finishGraph(valuesOf(results)));
           }))
      .def("finish_module", torch::wrap_pybind_function(
                                [](GraphWriter& writer, Handle result) { return writer.finishModule(result.value); }));
}

}  // namespace

void bindFx(py::module_& module) {
  py::class_<Handle>(module, "Value")
      .def_property_readonly("type", [](Handle handle) { return handle.value->type()->annotation_str(); })
      .def("describe", describeTensor)
      .def("mark_as_module_state", [](Handle input) { markAsModuleState(*input.value); });
  py::class_<CarvedGraph>(module, "CarvedGraph")
      .def("run", torch::wrap_pybind_function(
                      [](const CarvedGraph& graph, const py::tuple& arguments) { return graph.run(arguments); }));
  bindWriter(module);
}

}  // namespace tsfuser::python
