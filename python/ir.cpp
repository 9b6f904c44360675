// The IR and its ops, for tsfuser.definition alone. Their objects are valid only while an Executor's function runs.

#include <pybind11/functional.h>
#include <pybind11/operators.h>
#include <pybind11/stl.h>

#include "fuser/ops/indexing.h"
#include "fuser/ops/normalisations.h"
#include "fuser/ops/random.h"
#include "fuser/ops/views.h"
#include "python/bindings.h"
#include "python/elementwise.h"

namespace pybind11::detail {

// A Term is a tensor or a Python number.
template <>
class type_caster<tsfuser::Term> {
 public:
  static constexpr auto name = const_name("Term");  // NOLINT(readability-identifier-naming): pybind11's protocol
  template <typename>
  using cast_op_type = const tsfuser::Term&;
  operator const tsfuser::Term&() const { return term_; }  // NOLINT(google-explicit-constructor): pybind11's protocol

  bool load(handle source, bool /*convert*/) {
    if (isinstance<tsfuser::TensorView>(source)) {
      term_ = source.cast<tsfuser::TensorView*>();
      return true;
    }
    make_caster<tsfuser::Number> number;
    if (!number.load(source, /*convert=*/false)) {
      return false;
    }
    term_ = cast_op<tsfuser::Number&>(number);
    return true;
  }

  static handle cast(const tsfuser::Term& term, return_value_policy /*policy*/, handle /*parent*/) {
    return pybind11::cast(term.tensor(), return_value_policy::reference).release();
  }

 private:
  tsfuser::Term term_ = 0;
};

}  // namespace pybind11::detail

namespace tsfuser::python {
namespace {

namespace py = pybind11;
constexpr auto kBorrowed = py::return_value_policy::reference;

template <typename Enum>
void bindEnum(py::module_& module, const char* name, std::initializer_list<std::pair<const char*, Enum>> members) {
  py::enum_<Enum> type(module, name);
  for (const auto& [member, value] : members) {
    type.value(member, value);
  }
}

void bindTypes(py::module_& ir) {
  // clang-format off
  bindEnum<DataType>(ir, "DataType", {
      {"Bool", DataType::Bool}, {"UInt8", DataType::UInt8}, {"Int8", DataType::Int8}, {"Int16", DataType::Int16},
      {"Int32", DataType::Int32}, {"Int", DataType::Int64}, {"Half", DataType::Half}, {"BFloat16", DataType::BFloat16},
      {"Float", DataType::Float}, {"Double", DataType::Double}});
  bindEnum<ParallelType>(ir, "ParallelType", {
      {"serial", ParallelType::Serial}, {"unroll", ParallelType::Unroll}, {"vectorize", ParallelType::Vectorize},
      {"grid_x", ParallelType::BIDx}, {"grid_y", ParallelType::BIDy}, {"grid_z", ParallelType::BIDz},
      {"block_x", ParallelType::TIDx}, {"block_y", ParallelType::TIDy}, {"block_z", ParallelType::TIDz}});
  bindEnum<MemoryType>(ir, "MemoryType", {{"local", MemoryType::Local}, {"shared", MemoryType::Shared}});
  // clang-format on

  py::class_<Index>(ir, "Index")
      .def(py::init<int64_t>())
      .def(py::self + py::self)
      .def(py::self - py::self)  // NOLINT(misc-redundant-expression): binds the operator
      .def(py::self * py::self)
      .def("equals", [](const Index& a, const Index& b) { return holds(equal(a, b)); })
      .def("is_negative", [](const Index& index) { return holds(index < 0); })
      .def_property_readonly("hint", &Index::hint);
  py::implicitly_convertible<py::int_, Index>();

  py::class_<TensorView, std::unique_ptr<TensorView, py::nodelete>>(ir, "TensorView")
      .def_property_readonly("dtype", &TensorView::dtype)
      .def_property_readonly("sizes", &TensorView::sizes)
      .def("set_name", &TensorView::setName)
      .def("split", &TensorView::split, kBorrowed)
      .def("merge", py::overload_cast<int, int>(&TensorView::merge), kBorrowed)
      .def("reorder", &TensorView::reorder, kBorrowed)
      .def("compute_at", &TensorView::computeAt, kBorrowed)
      .def("rfactor", &TensorView::rFactor, kBorrowed)
      .def("cache_before", &TensorView::cacheBefore, kBorrowed)
      .def("cache_after", &TensorView::cacheAfter, kBorrowed)
      .def("set_memory_type", &TensorView::setMemoryType)
      .def("parallelize", [](TensorView& tensor, int axis, ParallelType type) { tensor.axis(axis)->parallelize(type); })
      .def("propagate_schedule", &propagateSchedule);
}

void bindElementwise(py::module_& ir) {
  py::class_<Argument>(ir, "Argument").def(py::init<Term, bool>());
  ir.def("elementwise_arities", [] {
    std::map<std::string, size_t> arities;
    for (const auto& [name, op] : elementwiseOps()) {
      arities[name] = op.arity;
    }
    return arities;
  });
  ir.def("elementwise", [](const std::string& name, const Arguments& arguments) {
    return elementwiseOps().at(name).build(arguments);
  });
  ir.def("result_type", &resultTypeOf);
  ir.def("promoted", &promoted);
  ir.def("convert", &convert);
  ir.def("index_value", &indexValue);
}

void bindMovement(py::module_& ir) {
  ir.def("broadcast", &broadcast, kBorrowed);
  ir.def("expand", &expand, kBorrowed);
  ir.def("reshape", &reshape, kBorrowed);
  ir.def("squeeze", &squeeze, kBorrowed);
  ir.def("permute", &permute, kBorrowed);
  ir.def("slice", &slice, kBorrowed);
  ir.def("pad", &pad, kBorrowed);
  ir.def("cat", &cat, kBorrowed);
  ir.def("index_select", &indexSelect, kBorrowed);
  ir.def("gather", &gather, kBorrowed);
  ir.def("positions", [](const Index& count) { return Term(iota({count}, [](const Indices& at) { return at[0]; })); });
}

void bindStatistics(py::module_& ir) {
  using Reduction = Term (*)(const Term&, const Axes&, bool);
  ir.def("sum", static_cast<Reduction>(sum));
  ir.def("prod", static_cast<Reduction>(prod));
  ir.def("max", static_cast<Reduction>(max));
  ir.def("min", static_cast<Reduction>(min));
  ir.def("var_mean", [](const Term& x, const Axes& axes, const Term& correction, bool keep) {
    const Moments moments = varianceMean(x, axes, correction, keep);
    return py::make_tuple(moments.variance, moments.mean);
  });
  // The output, the mean and the inverse deviation, and then what the running statistics become, if they change.
  ir.def("batch_norm", [](const Term& x, TensorView* weight, TensorView* bias, TensorView* mean, TensorView* variance,
                          const Term& momentum, const Term& epsilon, bool training, int channels) {
    const Normalised result = training ? batchNorm(x, weight, bias, epsilon, channels)
                                       : batchNormInference(x, weight, bias, mean, variance, epsilon, channels);
    const Axes others = axesBesideChannels(x, channels);
    py::list terms;
    terms.append(result.output);
    terms.append(Term(squeeze(result.mean, others)));
    terms.append(Term(squeeze(result.inverse_deviation, others)));
    if (training && mean != nullptr) {
      const RunningStatistics running = updateRunning({mean, variance}, x, result, momentum, channels);
      terms.append(running.mean);
      terms.append(running.variance);
    }
    return terms;
  });
  ir.def("uniform", [](TensorView* key, TensorView* counter, const Indices& sizes, DataType dtype) {
    return uniform({key, counter}, sizes, dtype);
  });
  ir.def("normal", [](TensorView* key, TensorView* counter, const Indices& sizes, DataType dtype) {
    return normal({key, counter}, sizes, dtype);
  });
}

}  // namespace

void bindIr(py::module_& ir) {
  bindTypes(ir);
  bindElementwise(ir);
  bindMovement(ir);
  bindStatistics(ir);
}

}  // namespace tsfuser::python
