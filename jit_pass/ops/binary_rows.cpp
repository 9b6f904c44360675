// The elementwise ops of two or three operands.

#include "fuser/ops/composites.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/integer_rules.h"

namespace tsfuser {
namespace {

bool isAlways(const Operand& number, double value) {
  const std::optional<c10::Scalar> literal = number.literal();
  return literal && literal->toDouble() == value;
}

Term scaled(const Arguments& a, const Term& value, size_t factor) {
  return isAlways(a.call().operand(factor), 1) ? value : value * a.parameter(factor);
}

// Operand `k` times the `alpha` of add and sub.
Term timesAlpha(const Arguments& a, size_t k) {
  const c10::ScalarType alpha = a.call().operand(2).dtype();
  TSFUSER_CHECK(alpha == c10::kBool ? a.dtype() == c10::kBool : alpha == c10::kLong || c10::isFloatingType(a.dtype()),
                "alpha is a {}, but the result is a {}", c10::toString(alpha), c10::toString(a.dtype()));
  return scaled(a, a[k], 2);
}

Term difference(const Arguments& a, size_t from, size_t taken) {
  for (const Operand& operand : a.operands()) {
    TSFUSER_CHECK(operand.dtype() != c10::kBool, "a Bool cannot be subtracted, or subtracted from");
  }
  return a[from] - timesAlpha(a, taken);
}

void buildReversedSubtraction(Call& call) {
  const Arguments a(call, Types::Numeric, 0, 2);
  call.giveElementwise(difference(a, 1, 0), a.dtype(), {call.operand(1), call.operand(0)});
}

// Eager's CUDA kernel multiplies by the reciprocal of a number, and its CPU kernel divides, which shows in 32 bits.
Term quotient(const Arguments& a, const Term& dividend) {
  const Operand divisor = a.call().operand(1);
  if (!divisor.isHost() || !(isCuda(a.call(), a.call().operand(0)) || is16Bit(a.dtype()))) {
    return dividend / a[1];
  }
  return dividend * divisor.mapped([](const c10::Scalar& value) { return 1.0 / value.toDouble(); }).as(a.dtype());
}

Term integerSafeDivisor(const Arguments& a) {
  const Operand divisor = a.call().operand(1);
  TSFUSER_SUPPORT(c10::isFloatingType(a.dtype()) || !divisor.isHost() ||
                      divisor.meets([](const c10::Scalar& value) { return value.toDouble() != 0; }),
                  "an integer is divided by zero");
  return a.rounded(1);
}

Term flooredQuotient(const Arguments& a) {
  const bool keeps_digits = is16Bit(a.dtype()) && a.call().operand(1).isHost();
  return floorDiv(a.rounded(0), keeps_digits ? a[1] : integerSafeDivisor(a));
}

Term truncatedQuotient(const Arguments& a) {
  if (!c10::isFloatingType(a.dtype())) {
    return truncDiv(a[0], integerSafeDivisor(a));
  }
  if (a.call().operand(1).isHost()) {
    return trunc(isCuda(a.call(), a.call().operand(0)) ? quotient(a, a.rounded(0)) : a.rounded(0) / a[1]);
  }
  return trunc(roundTo(a.rounded(0) / a.rounded(1), a.dtype()));
}

void buildRoundedDivision(Call& call) {
  if (call.isNone(2)) {
    const Arguments a(call, Types::ToFloating, 0, 2);
    return a.give(quotient(a, a[0]));
  }
  const std::string mode = call.text(2);
  TSFUSER_CHECK(mode == "floor" || mode == "trunc", "there is no rounding mode {}", mode);
  const Arguments a(call, Types::Numeric, 0, 2);
  a.give(mode == "floor" ? flooredQuotient(a) : truncatedQuotient(a));
}

Term powerOfNumber(const Arguments& a) {
  const Operand exponent = a.call().operand(1);
  if (!c10::isFloatingType(a.dtype())) {
    TSFUSER_CHECK(exponent.meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }),
                  "an integer has no negative powers");
    return pow(a[0], a.checked(1));
  }
  const std::optional<c10::Scalar> literal = exponent.literal();
  if (literal && literal->toDouble() == -2 && a.call().tracksGradients()) {
    return square(reciprocal(a[0]));  // the gradient of 1 / x^2 overflows long before its value does
  }
  if (literal && hasShortForm(literal->toDouble())) {
    return pow(a[0], literal->toDouble());
  }
  // Eager takes roots for these, which differ from powers at negative infinity.
  for (const double usual : {2.0, 0.5, -0.5}) {
    if (exponent.meets([usual](const c10::Scalar& value) { return value.toDouble() == usual; })) {
      return pow(a[0], usual);
    }
  }
  return pow(a[0], a.checked(1));
}

void buildNumberToPower(Call& call) {
  const Arguments a(call, Types::Numeric, 0, 2);
  call.giveContiguous(pow(a.rounded(0), a[1]), a.dtype());
}

void checkSameDtype(const Operand& a, const Operand& b) {
  TSFUSER_CHECK(a.dtype() == b.dtype(), "the operands are a {} and a {}", c10::toString(a.dtype()),
                c10::toString(b.dtype()));
}

Term interpolated(const Arguments& a) {
  const Call& call = a.call();
  checkSameDtype(call.tensor(0), call.tensor(1));
  const Operand weight = call.operand(2);
  if (weight.rank() > 0) {
    checkSameDtype(call.tensor(0), weight);
  }
  admit(call.tensor(0).dtype(), Types::Floating);
  TSFUSER_SUPPORT(a.dtype() == call.tensor(0).dtype(), "the weight of lerp widens its result");
  return lerp(a[0], a[1], a[2]);
}

Term addedQuotient(const Arguments& a) {
  TSFUSER_CHECK(c10::isFloatingType(a.call().tensor(1).dtype()) || c10::isFloatingType(a.call().tensor(2).dtype()),
                "addcdiv does not divide integers");
  return Term(a.call().tensor(0).as(a.dtype())) + scaled(a, a[1] / a[2], 3);
}

Term addedProduct(const Arguments& a) {
  return Term(a.call().tensor(0).as(a.dtype())) + scaled(a, a.call().tensor(1).as(a.dtype()) * a[2], 3);
}

// x * log(y) or its kin, which is 0 where x is, unless y is NaN. At the pole, no gradient passes.
Term timesLogarithm(const Term& x, const Term& y, Term (*logarithm)(const Term&), double pole) {
  const Term is_masked = eq(x, 0) & ((y <= pole) | isInf(y));
  return x * logarithm(where(is_masked, pole + 1, y));
}

Term heavisideStep(const Arguments& a) {
  checkSameDtype(a.call().operand(0), a.call().operand(1));
  const Term x = a.rounded(0);
  return detach(where(eq(x, 0), a[1], convert(x > 0, x.dtype())));
}

Term leastCommonMultiple(const Arguments& a) {
  TSFUSER_SUPPORT(a.dtype() == c10::kInt || a.dtype() == c10::kLong, "lcm of narrow integers overflows differently");
  return abs(truncDiv(a[0], gcd(a[0], a[1])) * a[1]);
}

using Binary = Term (*)(const Term&, const Term&);

NewRows addBinary(OpRows& rows, Schemas schemas, Types types, Binary function) {
  return addRows(rows, schemas, [=](Call& call) {
    const Arguments a(call, types, 0, 2);
    a.give(function(a[0], a[1]));
  });
}

// For a function that jumps, such as a comparison. Its operands are rounded as eager's are, so that it jumps where
// eager does.
void addRounded(OpRows& rows, Schemas schemas, Types types, Binary function) {
  addRows(rows, schemas, [=](Call& call) {
    const Arguments a(call, types, 0, 2);
    a.give(function(a.rounded(0), a.rounded(1)));
  });
}

void addArithmeticRows(OpRows& rows) {
  addFormula(rows, {"aten::add.Tensor", "aten::add.Scalar"}, Types::Any, 2,
             [](const Arguments& a) { return a[0] + timesAlpha(a, 1); })
      .with(&OpRow::takes_unwrapped_number, true)
      .with(&OpRow::on_integers, integer_rules::kAdd);
  addFormula(rows, {"aten::sub.Tensor", "aten::sub.Scalar"}, Types::Numeric, 2,
             [](const Arguments& a) { return difference(a, 0, 1); })
      .with(&OpRow::takes_unwrapped_number, true)
      .with(&OpRow::on_integers, integer_rules::kSubtract);
  addRows(rows, {"aten::rsub.Tensor", "aten::rsub.Scalar"}, buildReversedSubtraction)
      .with(&OpRow::takes_unwrapped_number, true)
      .with(&OpRow::on_integers, integer_rules::kSubtractReversed);
  addBinary(rows, {"aten::mul.Tensor", "aten::mul.Scalar"}, Types::Any, mul)
      .with(&OpRow::takes_unwrapped_number, true)
      .with(&OpRow::on_integers, integer_rules::kMultiply);
  addFormula(rows, {"aten::div.Tensor", "aten::div.Scalar"}, Types::ToFloating, 2, [](const Arguments& a) {
    return quotient(a, a[0]);
  }).with(&OpRow::takes_unwrapped_number, true);
  // An approximate quotient could fall just short of a whole number.
  for (const char* schema : {"aten::div.Tensor_mode", "aten::div.Scalar_mode"}) {
    addRow(rows, {schema, OpKind::Compute, buildRoundedDivision})
        .with(&OpRow::takes_unwrapped_number, true)
        .with(&OpRow::on_integers, integer_rules::kDivideByMode);
  }
  addFormula(rows, {"aten::floor_divide", "aten::floor_divide.Scalar"}, Types::Numeric, 2, flooredQuotient)
      .with(&OpRow::takes_unwrapped_number, true)
      .with(&OpRow::on_integers, integer_rules::kFloorDivide);
  addFormula(rows, {"aten::remainder.Tensor", "aten::remainder.Scalar", "aten::remainder.Scalar_Tensor"},
             Types::Numeric, 2, [](const Arguments& a) { return remainder(a.rounded(0), integerSafeDivisor(a)); })
      .with(&OpRow::on_integers, integer_rules::kRemainder);
  addFormula(rows, {"aten::fmod.Tensor", "aten::fmod.Scalar"}, Types::Numeric, 2,
             [](const Arguments& a) { return fmod(a.rounded(0), integerSafeDivisor(a)); });
  addRounded(rows, {"aten::pow.Tensor_Tensor"}, Types::Numeric, pow);
  addFormula(rows, {"aten::pow.Tensor_Scalar"}, Types::Numeric, 2, powerOfNumber);
  addRows(rows, {"aten::pow.Scalar"}, buildNumberToPower);
  addFormula(rows, {"aten::lerp.Scalar", "aten::lerp.Tensor"}, Types::Floating, 3, interpolated);
  addFormula(rows, {"aten::addcmul"}, Types::Numeric, 3, addedProduct)
      .with(&OpRow::autocast_type, AutocastType::Widest);
  addFormula(rows, {"aten::addcdiv"}, Types::Floating, 3, addedQuotient)
      .with(&OpRow::autocast_type, AutocastType::Widest);
}

void addFunctionRows(OpRows& rows) {
  addBinary(rows, {"aten::maximum", "aten::max.other"}, Types::Any, maximum)
      .with(&OpRow::on_integers, integer_rules::kMax);
  addBinary(rows, {"aten::minimum", "aten::min.other"}, Types::Any, minimum)
      .with(&OpRow::on_integers, integer_rules::kMin);
  addBinary(rows, {"aten::atan2"}, Types::ToFloating, atan2).with(&OpRow::autocast_type, AutocastType::Widest);
  addBinary(rows, {"aten::hypot"}, Types::Floating, hypot);
  addBinary(rows, {"aten::logaddexp"}, Types::Floating, logAddExp);
  addBinary(rows, {"aten::logaddexp2"}, Types::Floating, logAddExp2);
  addBinary(rows, {"aten::copysign.Tensor", "aten::copysign.Scalar"}, Types::ToFloating, copySign);
  addRounded(rows, {"aten::xlogy.Tensor", "aten::xlogy.Scalar_Self", "aten::xlogy.Scalar_Other"}, Types::ToFloating,
             [](const Term& x, const Term& y) { return timesLogarithm(x, y, log, 0); });
  addRounded(rows, {"aten::special_xlog1py", "aten::special_xlog1py.self_scalar", "aten::special_xlog1py.other_scalar"},
             Types::ToFloating, [](const Term& x, const Term& y) { return timesLogarithm(x, y, log1p, -1); });
  addFormula(rows, {"aten::nextafter"}, Types::Floating, 2, [](const Arguments& a) {
    TSFUSER_SUPPORT(!is16Bit(a.dtype()), "nextafter of a 16-bit float has no Float form");
    return nextAfter(a[0], a[1]);
  });
  addFormula(rows, {"aten::heaviside"}, Types::Any, 2, heavisideStep);
  addBinary(rows, {"aten::gcd"}, Types::Integral, gcd);
  addFormula(rows, {"aten::lcm"}, Types::Integral, 2, leastCommonMultiple);
}

void addLogicRows(OpRows& rows) {
  addRounded(rows, {"aten::eq.Tensor", "aten::eq.Scalar"}, Types::Any, eq);
  addRounded(rows, {"aten::ne.Tensor", "aten::ne.Scalar"}, Types::Any, ne);
  addRounded(rows, {"aten::lt.Tensor", "aten::lt.Scalar"}, Types::Any, lt);
  addRounded(rows, {"aten::le.Tensor", "aten::le.Scalar"}, Types::Any, le);
  addRounded(rows, {"aten::gt.Tensor", "aten::gt.Scalar"}, Types::Any, gt);
  addRounded(rows, {"aten::ge.Tensor", "aten::ge.Scalar"}, Types::Any, ge);
  addRounded(rows, {"aten::logical_and"}, Types::Any, logicalAnd);
  addRounded(rows, {"aten::logical_or"}, Types::Any, logicalOr);
  addRounded(rows, {"aten::logical_xor"}, Types::Any, logicalXor);

  const auto addBitwise = [&](const std::string& name, const std::string& scalar_overload, const std::string& symbol,
                              Types types, Binary function) {
    for (const std::string& schema :
         {name + ".Tensor", name + scalar_overload, name + ".Scalar_Tensor", symbol + ".Tensor", symbol + ".Scalar"}) {
      addBinary(rows, {schema.c_str()}, types, function);
    }
  };
  addBitwise("aten::bitwise_and", ".Scalar", "aten::__and__", Types::Bitwise, bitwiseAnd);
  addBitwise("aten::bitwise_or", ".Scalar", "aten::__or__", Types::Bitwise, bitwiseOr);
  addBitwise("aten::bitwise_xor", ".Scalar", "aten::__xor__", Types::Bitwise, bitwiseXor);
  addBitwise("aten::bitwise_left_shift", ".Tensor_Scalar", "aten::__lshift__", Types::Integral, shiftLeft);
  addBitwise("aten::bitwise_right_shift", ".Tensor_Scalar", "aten::__rshift__", Types::Integral, shiftRight);
}

}  // namespace

void addBinaryRows(OpRows& rows) {
  addArithmeticRows(rows);
  addFunctionRows(rows);
  addLogicRows(rows);
}

}  // namespace tsfuser
