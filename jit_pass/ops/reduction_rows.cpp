#include <algorithm>
#include <cmath>

#include "fuser/ops/reductions.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/integer_rules.h"

namespace tsfuser {
namespace {

constexpr int kMaxRank = 64;

// What a reduction's arguments say. A schema has each of them at its own place, or not at all.
class Reduction {
 public:
  explicit Reduction(Call& call) : call_(call), input_(call.tensor(0)) {
    TSFUSER_CHECK(input_.rank() <= kMaxRank, "eager reduces tensors of at most {} axes", kMaxRank);
    const std::optional<size_t> dim = findArgument(call, "dim");
    std::vector<int64_t> dims;
    if (dim && !call.isNone(*dim)) {
      dims = call.argument(*dim).isList() ? call.integers(*dim) : std::vector<int64_t>{call.integer(*dim)};
      has_empty_list_ = dims.empty();
    }
    for (const int64_t given : dims) {
      axes_.push_back(wrapAxis(given, std::max(input_.rank(), 1)));
    }
    std::sort(axes_.begin(), axes_.end());
    TSFUSER_CHECK(std::adjacent_find(axes_.begin(), axes_.end()) == axes_.end(), "an axis is reduced twice");
    named_axes_ = axes_.size();
    if (dims.empty() || input_.rank() == 0) {
      axes_ = axesFrom(input_.value());
    }
    const std::optional<size_t> keepdim = findArgument(call, "keepdim");
    keep_ = keepdim && call.flag(*keepdim);
  }

  Call& call() const { return call_; }
  const Operand& input() const { return input_; }
  // All of them, where none is named.
  const Axes& axes() const { return axes_; }
  size_t namedAxes() const { return named_axes_; }
  bool hasEmptyList() const { return has_empty_list_; }
  bool keep() const { return keep_; }

  c10::ScalarType dtypeOr(c10::ScalarType otherwise) const {
    const std::optional<size_t> dtype = findArgument(call_, "dtype");
    return dtype ? call_.dtypeOr(*dtype, otherwise) : otherwise;
  }

  // With just the digits that eager has, so that ties are eager's.
  Term rounded() const { return input_.roundedAs(input_.dtype()); }

  void checkNotEmpty() const {
    TSFUSER_CHECK(reducedCount(input_.value(), axes_) != 0, "a reduction with no identity meets an empty axis");
  }

  void give(const Term& value, c10::ScalarType dtype) const { call_.giveContiguous(value, dtype); }

 private:
  Call& call_;
  Operand input_;
  Axes axes_;
  size_t named_axes_ = 0;
  bool has_empty_list_ = false;
  bool keep_ = false;
};

using Reducer = Term (*)(const Term&, const Axes&, bool);

NewRows addReduction(OpRows& rows, Schemas schemas, const std::function<void(const Reduction&)>& build,
                     const std::function<bool(const ConstantArguments&)>& accepts = nullptr) {
  return addRows(
             rows, schemas, [build](Call& call) { build(Reduction(call)); }, OpKind::Compute, accepts)
      .with(&OpRow::slow_alone, SlowAlone::Always);
}

Term zeroForNan(const Term& x) {
  return isFloating(x.dtype()) ? where(isNan(x), 0, x) : x;
}

Term nanSum(const Term& x, const Axes& axes, bool keep) {
  return sum(zeroForNan(x), axes, keep);
}

Term nanMean(const Term& x, const Axes& axes, bool keep) {
  return nanSum(x, axes, keep) / sum(convert(~isNan(x), x.dtype()), axes, keep);
}

auto accumulation(Reducer reducer) {
  return [reducer](const Reduction& r) {
    const c10::ScalarType own = r.input().dtype();
    const c10::ScalarType dtype = r.dtypeOr(c10::isFloatingType(own) ? own : c10::kLong);
    TSFUSER_SUPPORT(reducer != nanSum || c10::isFloatingType(dtype) || !c10::isFloatingType(own),
                    "nansum makes integers of floats");
    r.give(reducer(r.input().as(dtype), r.axes(), r.keep()), dtype);
  };
}

auto average(Reducer reducer) {
  return [reducer](const Reduction& r) {
    const c10::ScalarType dtype = admit(r.dtypeOr(r.input().dtype()), Types::Floating);
    admit(r.input().dtype(), reducer == nanMean ? Types::Floating : Types::Any);
    r.give(reducer(r.input().as(dtype), r.axes(), r.keep()), dtype);
  };
}

// What a NaN does to the gradient of an extreme.
enum class NanGradient : uint8_t {
  Shared,  // the NaNs share it, as ties do
  Spoilt,  // it is NaN for every element that was reduced
};

void giveExtreme(const Reduction& r, Reducer reducer, NanGradient nan_gradient) {
  r.checkNotEmpty();
  const bool has_gradient = r.call().tracksGradients();
  Term extreme = reducer(has_gradient ? r.rounded() : Term(r.input().value()), r.axes(), r.keep());
  if (has_gradient && nan_gradient == NanGradient::Spoilt && isFloating(extreme.dtype())) {
    extreme = extreme * where(isNan(extreme), detach(extreme), 1);
  }
  r.give(extreme, r.input().dtype());
}

auto position(Reducer finder) {
  return [finder](const Reduction& r) {
    admit(r.input().dtype(), Types::Numeric);
    r.checkNotEmpty();
    r.give(finder(r.rounded(), r.axes(), r.keep()), c10::kLong);
  };
}

auto extremeAndPosition(Reducer reducer, Reducer finder) {
  return [reducer, finder](const Reduction& r) {
    r.checkNotEmpty();
    const Term x = r.rounded();
    const Term found = finder(x, r.axes(), false);
    // The gradient goes to the element that was found, where that of the reduction would be shared among ties.
    r.give(r.call().tracksGradients() ? elementAt(x, r.axes(), restoreAxes(found, r.axes()), r.keep())
                                      : reducer(x, r.axes(), r.keep()),
           r.input().dtype());
    r.give(r.keep() ? restoreAxes(found, r.axes()) : found, c10::kLong);
  };
}

auto quantifier(Reducer reducer) {
  return [reducer](const Reduction& r) {
    r.give(reducer(r.rounded(), r.hasEmptyList() ? Axes() : r.axes(), r.keep()),
           r.input().dtype() == c10::kByte ? c10::kByte : c10::kBool);
  };
}

Term correction(const Reduction& r) {
  const Call& call = r.call();
  if (const std::optional<size_t> unbiased = findArgument(call, "unbiased")) {
    return call.flag(*unbiased) ? 1 : 0;
  }
  const size_t k = findArgument(call, "correction").value();
  return call.isNone(k) ? Term(1) : Term(call.operand(k).as(r.input().dtype()));
}

auto spread(bool takes_root, bool gives_mean) {
  return [takes_root, gives_mean](const Reduction& r) {
    const c10::ScalarType dtype = admit(r.input().dtype(), Types::Floating);
    const Moments moments = varianceMean(r.input().value(), r.axes(), correction(r), r.keep());
    r.give(takes_root ? deviation(moments.variance) : moments.variance, dtype);
    if (gives_mean) {
      r.give(moments.mean, dtype);
    }
  };
}

void giveVectorNorm(const Reduction& r, double order) {
  const c10::ScalarType own = admit(r.input().dtype(), Types::Floating);
  const c10::ScalarType dtype = r.dtypeOr(own);
  TSFUSER_CHECK(c10::promoteTypes(own, dtype) == dtype, "a norm cannot narrow its input");
  if (order < 0 || std::isinf(order)) {
    r.checkNotEmpty();
  }
  const bool has_step = order == 0 || (std::isinf(order) && dtype == own && r.call().tracksGradients());
  r.give(vectorNorm(has_step ? r.rounded() : Term(r.input().as(dtype)), order, r.axes(), r.keep()), dtype);
}

double orderOf(const Reduction& r) {
  return r.call().isNone(1) ? 2 : r.call().pinned(1).toScalar().toDouble();
}

void giveLinalgNorm(const Reduction& r) {
  const size_t count = r.namedAxes() > 0 ? r.namedAxes() : r.axes().size();
  TSFUSER_CHECK(!r.hasEmptyList() && r.namedAxes() <= 2, "a norm is over one or two axes");
  TSFUSER_SUPPORT(r.call().isNone(1) || count == 1, "this is the norm of a matrix");
  giveVectorNorm(r, orderOf(r));
}

bool isNotMatrixNorm(const ConstantArguments& arguments) {
  const c10::IValue* order = arguments.at(1);
  const c10::IValue* dims = arguments.at(2);
  return order == nullptr || order->isNone() || dims == nullptr || !dims->isList() || dims->toListRef().size() == 1;
}

void giveFrobeniusNorm(const Reduction& r) {
  TSFUSER_CHECK(!r.hasEmptyList() && r.axes().size() == 2, "the Frobenius norm is over two axes");
  giveVectorNorm(r, 2);
}

bool isFrobenius(const ConstantArguments& arguments) {
  return arguments.at(1) != nullptr && arguments[1]->toStringRef() == "fro";
}

void addNormRows(OpRows& rows) {
  addReduction(rows,
               {"aten::linalg_vector_norm", "aten::norm.Scalar", "aten::norm.ScalarOpt_dim",
                "aten::norm.ScalarOpt_dtype", "aten::norm.ScalarOpt_dim_dtype"},
               [](const Reduction& r) { giveVectorNorm(r, orderOf(r)); });
  addReduction(rows, {"aten::linalg_norm"}, giveLinalgNorm, isNotMatrixNorm)
      .with(&OpRow::autocast_as, "aten::linalg_vector_norm");
  addReduction(rows, {"aten::linalg_norm.ord_str"}, giveFrobeniusNorm, isFrobenius)
      .with(&OpRow::autocast_as, "aten::linalg_vector_norm");
  addReduction(rows, {"aten::frobenius_norm.dim"}, [](const Reduction& r) {
    TSFUSER_CHECK(r.namedAxes() <= 2, "the Frobenius norm is over at most two axes");
    giveVectorNorm(r, 2);
  });
}

}  // namespace

void addReductionRows(OpRows& rows) {
  addReduction(rows, {"aten::sum", "aten::sum.dim_IntList"}, accumulation(sum));
  addReduction(rows, {"aten::nansum"}, accumulation(nanSum));
  addReduction(rows, {"aten::prod", "aten::prod.dim_int"}, accumulation(prod));
  addReduction(rows, {"aten::mean", "aten::mean.dim"}, average(mean));
  addReduction(rows, {"aten::nanmean"}, average(nanMean));
  addReduction(rows, {"aten::count_nonzero", "aten::count_nonzero.dim_IntList"},
               [](const Reduction& r) { r.give(sum(convert(r.rounded(), DataType::Bool), r.axes()), c10::kLong); });
  addReduction(rows, {"aten::any", "aten::any.dim", "aten::any.dims"}, quantifier(any));
  addReduction(rows, {"aten::all", "aten::all.dim", "aten::all.dims"}, quantifier(all));

  addReduction(rows, {"aten::max"}, [](const Reduction& r) {
    giveExtreme(r, max, NanGradient::Shared);
  }).with(&OpRow::on_integers, integer_rules::kMax);
  addReduction(rows, {"aten::min"}, [](const Reduction& r) {
    giveExtreme(r, min, NanGradient::Shared);
  }).with(&OpRow::on_integers, integer_rules::kMin);
  addReduction(rows, {"aten::amax"}, [](const Reduction& r) { giveExtreme(r, max, NanGradient::Spoilt); });
  addReduction(rows, {"aten::amin"}, [](const Reduction& r) { giveExtreme(r, min, NanGradient::Spoilt); });
  addReduction(rows, {"aten::aminmax"}, [](const Reduction& r) {
    giveExtreme(r, min, NanGradient::Spoilt);
    giveExtreme(r, max, NanGradient::Spoilt);
  });
  addReduction(rows, {"aten::argmax"}, position(argMax));
  addReduction(rows, {"aten::argmin"}, position(argMin));
  addReduction(rows, {"aten::max.dim"}, extremeAndPosition(max, argMax));
  addReduction(rows, {"aten::min.dim"}, extremeAndPosition(min, argMin));

  addReduction(rows, {"aten::var", "aten::var.dim", "aten::var.correction"}, spread(false, false));
  addReduction(rows, {"aten::std", "aten::std.dim", "aten::std.correction"}, spread(true, false));
  addReduction(rows, {"aten::var_mean", "aten::var_mean.dim", "aten::var_mean.correction"}, spread(false, true));
  addReduction(rows, {"aten::std_mean", "aten::std_mean.dim", "aten::std_mean.correction"}, spread(true, true));
  addReduction(rows, {"aten::logsumexp"}, [](const Reduction& r) {
    TSFUSER_SUPPORT(!r.hasEmptyList(), "logsumexp names no axis");
    const c10::ScalarType dtype = floatingType(r.input().dtype());
    r.give(logSumExp(r.input().as(dtype), r.axes(), r.keep()), dtype);
  });
  addNormRows(rows);
  addLossRows(rows);
  addClassificationRows(rows);
}

}  // namespace tsfuser
