// Runs a computation that Python builds anew, over symbolic sizes, for each kind of inputs.

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "fuser/error.h"
#include "fuser/ir/clone.h"
#include "fuser/ir/layout.h"
#include "fuser/ir/printer.h"
#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"
#include "kernel_cache/definition.h"
#include "kernel_cache/fusion_executor.h"
#include "python/bindings.h"

namespace tsfuser::python {
namespace {

namespace py = pybind11;

// What the build function sees of the call.
class Builder {
 public:
  Builder(Definition& definition, Tensors inputs) : definition_(definition), inputs_(std::move(inputs)) {}

  TensorView* input(size_t k) const { return inputs_.at(k); }
  Index integer(size_t k) const { return definition_.integer(definition_.hostArgument(k)); }
  std::pair<TensorView*, TensorView*> drawRandom() const { return definition_.drawRandom(); }
  std::string describe() const { return toString(definition_.fusion()); }

  // Checks the expressions that were made since it was last called.
  void checkSizes() {
    for (Fusion& fusion = definition_.fusion(); checked_ < fusion.exprCount(); ++checked_) {
      checkOperandSizes(*fusion.expr(checked_)->output, [](const Index& size) { return size; });
    }
  }

  // `order` has the axes from outermost in memory to innermost.
  void addOutput(TensorView* tensor, const std::vector<int>& order) const {
    const Domain axes = tensor->axes();
    const Indices strides = stridesInOrder(tensor->sizes(), order);
    const bool is_expanded =
        std::any_of(axes.begin(), axes.end(), [](const IterDomain* axis) { return axis->size() != axis->extent(); });
    const bool needs_copy = is_expanded || tensor->definition() == nullptr || definition_.fusion().isOutput(tensor);
    definition_.returnTensor(needs_copy ? definition_.materialize(tensor, strides)
                                        : definition_.allocate(tensor, strides));
  }

  void store(size_t k, TensorView* values) const {
    definition_.storeInArgument(k, write(input(k), values, identityView(input(k)->sizes()).map));
    definition_.bumpVersion(k, 1);
  }

 private:
  Definition& definition_;
  Tensors inputs_;
  size_t checked_ = 0;
};

// The name, the sizes (None for a scalar), the contiguity and the type of an input.
using Declaration = std::tuple<std::string, std::optional<std::vector<int64_t>>, Contiguity, DataType>;

class Executor {
 public:
  Executor(const std::vector<Declaration>& inputs, bool is_scheduled, py::function build) : build_(std::move(build)) {
    const FusionGuard guard(&declared_);
    for (const auto& [name, sizes, contiguity, dtype] : inputs) {
      TensorView* input = sizes ? makeTensor(*sizes, contiguity, dtype) : makeScalar(dtype);
      input->setName(name);
      declared_.addInput(input);
    }
    ExecutorOptions options;
    options.scheduling = is_scheduled ? Scheduling::AsWritten : Scheduling::Automatic;
    options.extend = [this](Definition& definition, const Tensors& bound) { callBuild(definition, bound); };
    executor_ = std::make_unique<FusionExecutor>(declared_, std::move(options));
  }

  std::vector<at::Tensor> run(const py::iterable& inputs) {
    std::vector<c10::IValue> values;
    for (const py::handle input : inputs) {
      values.push_back(toValue(input, values.size()));
    }
    const py::gil_scoped_release unlocked;
    try {
      return executor_->run(values);
    } catch (const Unsupported& refusal) {
      throw UserError(refusal.what());  // a definition has no unfused form
    }
  }

  std::vector<LaunchRecord> kernels() const { return executor_->kernels(); }

 private:
  static c10::IValue toValue(py::handle input, size_t k) {
    if (py::detail::make_caster<at::Tensor> tensor; tensor.load(input, /*convert=*/false)) {
      return py::detail::cast_op<at::Tensor&&>(std::move(tensor));
    }
    if (!PyFloat_Check(input.ptr()) && PyIndex_Check(input.ptr()) == 0 &&
        py::isinstance(input, py::module_::import("numbers").attr("Real"))) {
      return input.cast<double>();  // such as numpy's float32, which is no subclass of Python's float
    }
    py::detail::make_caster<Number> number;
    TSFUSER_CHECK(number.load(input, /*convert=*/false), "input {} must be a tensor or a number of 64 bits, not {}", k,
                  Py_TYPE(input.ptr())->tp_name);
    return std::visit([](auto value) { return c10::IValue(value); }, py::detail::cast_op<Number&>(number));
  }

  void callBuild(Definition& definition, const Tensors& inputs) const {
    const FusionGuard guard(&definition.fusion());
    const py::gil_scoped_acquire gil;
    try {
      build_(Builder(definition, inputs));
    } catch (const py::error_already_set& error) {
      // The refusal is kept and thrown again, which Python's own exception cannot be.
      if (error.matches(PyExc_ValueError)) {
        throw UserError(py::str(error.value()));
      }
      throw std::runtime_error(error.what());
    }
  }

  py::function build_;
  Fusion declared_;
  std::unique_ptr<FusionExecutor> executor_;
};

}  // namespace

void bindExecutor(py::module_& ir) {
  py::class_<Builder>(ir, "Builder")
      .def("input", &Builder::input, py::return_value_policy::reference)
      .def("integer", &Builder::integer)
      .def("draw_random", &Builder::drawRandom, py::return_value_policy::reference)
      .def("describe", &Builder::describe)
      .def("check_sizes", &Builder::checkSizes)
      .def("add_output", &Builder::addOutput)
      .def("store", &Builder::store);
  py::class_<Executor>(ir, "Executor")
      .def(py::init<const std::vector<Declaration>&, bool, py::function>())
      .def("run", &Executor::run)
      .def("kernels", &Executor::kernels);
}

}  // namespace tsfuser::python
