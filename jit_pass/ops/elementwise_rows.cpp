// The elementwise ops of one tensor, and those that choose between operands.

#include <cmath>
#include <limits>

#include "fuser/ops/activations.h"
#include "fuser/ops/composites.h"
#include "fuser/ops/math_functions.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/integer_rules.h"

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
  for (const MathFunction& row : kMathFunctions) {
    addFunction(rows, (std::string("aten::") + row.name).c_str(), Types::ToFloating, row.function)
        .with(&OpRow::saves_operands, row.saves == MathFunction::Saves::Operand)
        .with(&OpRow::saves_result, row.saves == MathFunction::Saves::Result);
  }
  addFunction(rows, "aten::special_ndtr", Types::ToFloating, normalCdf);
  addFunction(rows, "aten::abs", Types::Numeric, abs).with(&OpRow::on_integers, integer_rules::kAbs);
  addFunction(rows, "aten::neg", Types::Numeric, neg).with(&OpRow::on_integers, integer_rules::kNegate);
  addRows(rows, {"aten::square"}, buildSquare).with(&OpRow::autocast_as, "aten::pow.Tensor_Scalar");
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
  add("aten::isposinf", Types::Any, isPosInf);
  add("aten::isneginf", Types::Any, isNegInf);
  add("aten::logical_not", Types::Any, logicalNot);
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
