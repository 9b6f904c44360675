// The elementwise ops of one tensor, and those that choose between operands.

#include <cmath>
#include <limits>

#include "fuser/ops/activations.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double largestFinite(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kHalf:
      return std::numeric_limits<c10::Half>::max();
    case c10::kBFloat16:
      return std::numeric_limits<c10::BFloat16>::max();
    case c10::kFloat:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

Term nanToNumber(const Arguments& a) {
  if (!c10::isFloatingType(a.dtype())) {
    return copy(a[0]);
  }
  const auto replacement = [&](size_t k, double otherwise) { return a.call().isNone(k) ? otherwise : a.rounded(k); };
  const double largest = largestFinite(a.dtype());
  const Term x = a.rounded(0);
  return where(isNan(x), replacement(1, 0),
               where(eq(x, kInfinity), replacement(2, largest), where(eq(x, -kInfinity), replacement(3, -largest), x)));
}

Term roundToDecimals(const Arguments& a) {
  TSFUSER_SUPPORT(!is16Bit(a.dtype()), "eager rounds 16-bit floats to decimals differently on each device");
  const auto decimals = static_cast<double>(a.call().integer(1));
  const double scale = std::pow(10.0, std::abs(decimals));
  return decimals < 0 ? round(a[0] / scale) * scale : round(a[0] * scale) / scale;
}

Term clampedLogit(const Arguments& a) {
  if (a.call().isNone(1) || a.call().operand(1).meets([](const c10::Scalar& value) { return value.toDouble() < 0; })) {
    return logit(a.rounded(0));
  }
  const Term x = a.rounded(0);
  const Term low = a.parameter(1);
  return logit(where(x < low, low, clampMax(x, 1 - low)));
}

Term condition(const Operand& mask) {
  TSFUSER_CHECK(mask.dtype() == c10::kBool, "a condition has dtype {}, not Bool", c10::toString(mask.dtype()));
  return mask.value();
}

void buildWhere(Call& call) {
  const Arguments a(call, Types::Any, 1, 2);
  const Operands operands{call.operand(0), call.operand(1), call.operand(2)};
  broadcastSizes(operands);
  const auto side = [&](size_t k) { return operands[k].isNumber() ? a.checked(k) : a[k]; };
  call.giveElementwise(where(condition(operands[0]), side(1), side(2)), a.dtype(), operands);
}

void buildMaskedFill(Call& call) {
  const Arguments a(call, Types::Any, 0, 1);
  const Operands operands{call.tensor(0), call.tensor(1)};
  const Indices sizes = broadcastSizes(operands);
  TSFUSER_CHECK(call.operand(2).rank() == 0, "masked_fill takes a value of rank 0");
  call.giveContiguous(expand(where(condition(operands[1]), a.checked(2), a[0]), sizes), a.dtype());
}

// As pow with the number 2, which makes an integer of a Bool.
void buildSquare(Call& call) {
  const Operand x = call.tensor(0);
  const c10::ScalarType dtype = resultType({x, call.number(2)});
  call.giveElementwise(square(x.as(dtype)), dtype, {x});
}

void addFunctionRows(OpRows& rows) {
  addFunction(rows, "aten::acos", Types::ToFloating, acos);
  addFunction(rows, "aten::acosh", Types::ToFloating, acosh);
  addFunction(rows, "aten::asin", Types::ToFloating, asin);
  addFunction(rows, "aten::asinh", Types::ToFloating, asinh);
  addFunction(rows, "aten::atan", Types::ToFloating, atan);
  addFunction(rows, "aten::atanh", Types::ToFloating, atanh);
  addFunction(rows, "aten::cos", Types::ToFloating, cos);
  addFunction(rows, "aten::cosh", Types::ToFloating, cosh);
  addFunction(rows, "aten::digamma", Types::ToFloating, digamma);
  addFunction(rows, "aten::erf", Types::ToFloating, erf);
  addFunction(rows, "aten::erfc", Types::ToFloating, erfc);
  addFunction(rows, "aten::erfinv", Types::ToFloating, erfinv);
  addFunction(rows, "aten::exp", Types::ToFloating, exp);
  addFunction(rows, "aten::exp2", Types::ToFloating, exp2);
  addFunction(rows, "aten::expm1", Types::ToFloating, expm1);
  addFunction(rows, "aten::lgamma", Types::ToFloating, lgamma);
  addFunction(rows, "aten::log", Types::ToFloating, log);
  addFunction(rows, "aten::log10", Types::ToFloating, log10);
  addFunction(rows, "aten::log1p", Types::ToFloating, log1p);
  addFunction(rows, "aten::log2", Types::ToFloating, log2);
  addFunction(rows, "aten::reciprocal", Types::ToFloating, reciprocal);
  addFunction(rows, "aten::rsqrt", Types::ToFloating, rsqrt);
  addFunction(rows, "aten::sigmoid", Types::ToFloating, sigmoid);
  addFunction(rows, "aten::sin", Types::ToFloating, sin);
  addFunction(rows, "aten::sinc", Types::ToFloating, sinc);
  addFunction(rows, "aten::sinh", Types::ToFloating, sinh);
  addFunction(rows, "aten::sqrt", Types::ToFloating, sqrt);
  addFunction(rows, "aten::tan", Types::ToFloating, tan);
  addFunction(rows, "aten::tanh", Types::ToFloating, tanh);
  addFunction(rows, "aten::special_ndtr", Types::ToFloating, normalCdf);
  addFunction(rows, "aten::deg2rad", Types::ToFloating, [](const Term& x) { return x * (M_PI / 180); });
  addFunction(rows, "aten::rad2deg", Types::ToFloating, [](const Term& x) { return x * (180 / M_PI); });
  addFunction(rows, "aten::abs", Types::Numeric, abs);
  addFunction(rows, "aten::neg", Types::Numeric, neg);
  addRows(rows, {"aten::square"}, buildSquare);
  addFunction(rows, "aten::bitwise_not", Types::Bitwise, bitwiseNot);
  addFormula(rows, {"aten::logit"}, Types::ToFloating, 1, clampedLogit);
}

// Functions with a step.
void addStepRows(OpRows& rows) {
  const auto add = [&](const char* schema, Types types, Term (*function)(const Term&)) {
    addRows(rows, {schema}, [=](Call& call) {
      const Arguments a(call, types, 0, 1);
      a.give(function(a.rounded(0)));
    });
  };
  add("aten::ceil", Types::Numeric, ceil);
  add("aten::floor", Types::Numeric, floor);
  add("aten::round", Types::Numeric, round);
  add("aten::trunc", Types::Numeric, trunc);
  add("aten::frac", Types::Floating, frac);
  add("aten::sign", Types::Any, sign);
  add("aten::sgn", Types::Any, sign);
  add("aten::signbit", Types::Any, signBit);
  add("aten::isnan", Types::Any, isNan);
  add("aten::isinf", Types::Any, isInf);
  add("aten::isfinite", Types::Any, isFinite);
  add("aten::isposinf", Types::Any, [](const Term& x) { return eq(x, kInfinity); });
  add("aten::isneginf", Types::Any, [](const Term& x) { return eq(x, -kInfinity); });
  add("aten::logical_not", Types::Any, [](const Term& x) { return ~convert(x, DataType::Bool); });
  addFormula(rows, {"aten::round.decimals"}, Types::Floating, 1, roundToDecimals);
  addFormula(rows, {"aten::nan_to_num"}, Types::Any, 1, nanToNumber);
}

void addChoiceRows(OpRows& rows) {
  addRows(rows, {"aten::where.self", "aten::where.ScalarSelf", "aten::where.ScalarOther", "aten::where.Scalar"},
          buildWhere);
  addRows(rows, {"aten::masked_fill.Scalar", "aten::masked_fill.Tensor"}, buildMaskedFill);
}

}  // namespace

void addElementwiseRows(OpRows& rows) {
  addFunctionRows(rows);
  addStepRows(rows);
  addChoiceRows(rows);
  addBinaryRows(rows);
  addActivationRows(rows);
  addClampRows(rows);
}

}  // namespace tsfuser
