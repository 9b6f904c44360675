#include "jit_pass/ops/norm_arguments.h"

#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

void checkShapes(Parameters parameters, const Indices& shape) {
  for (const std::optional<Operand>& parameter : parameters) {
    TSFUSER_CHECK(!parameter || sameSizes(parameter->sizes(), shape), "a norm's parameter has the wrong shape");
  }
}

}  // namespace

Axes softmaxAxes(const Call& call, size_t k, const Operand& x) {
  const int axis = call.axis(k, x.rank());
  return x.rank() == 0 ? Axes() : Axes{axis};
}

int normalisedRank(const Operand& x, const Indices& shape, Parameters parameters) {
  const int rank = static_cast<int>(shape.size());
  TSFUSER_CHECK(rank > 0 && rank <= x.rank() && sameSizes({x.sizes().end() - rank, x.sizes().end()}, shape),
                "the input does not end with the normalised shape");
  TSFUSER_SUPPORT(!holds(equal(product(shape), 0)), "the normalised shape is empty");
  checkShapes(parameters, shape);
  return rank;
}

void checkChannels(const Operand& x, Parameters parameters) {
  TSFUSER_CHECK(x.rank() >= 2, "the input has no channels");
  TSFUSER_SUPPORT(!x.isEmpty(), "the input is empty");
  checkShapes(parameters, {x.size(1)});
}

c10::ScalarType parameterType(const Operand& x, Parameters parameters, bool mixes) {
  std::optional<c10::ScalarType> shared;
  for (const std::optional<Operand>& parameter : parameters) {
    if (parameter) {
      TSFUSER_SUPPORT(shared.value_or(parameter->dtype()) == parameter->dtype(), "a norm's parameters differ in dtype");
      shared = parameter->dtype();
    }
  }
  const c10::ScalarType dtype = shared.value_or(admit(x.dtype(), Types::Floating));
  TSFUSER_SUPPORT(dtype == x.dtype() || (mixes && is16Bit(x.dtype()) && dtype == c10::kFloat),
                  "a norm of a {} has {} parameters", c10::toString(x.dtype()), c10::toString(dtype));
  return dtype;
}

c10::ScalarType statisticsType(const Call& call, const Operand& x, c10::ScalarType parameters) {
  return isCuda(call, x) && is16Bit(parameters) ? c10::kFloat : parameters;
}

}  // namespace tsfuser
