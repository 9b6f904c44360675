#include "fuser/ops/arithmetic.h"

#include <cmath>
#include <limits>

#include "fuser/error.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Beyond this, the roundings of a chain of products add up to more than a few times that of `pow`.
constexpr double kMaxWholeExponent = 16;

Term wholePow(const Term& base, int64_t exponent) {
  if (exponent <= 2) {
    return exponent == 1 ? base : square(base);
  }
  return applyBroadcasting(Op::WholePow, {base, constant(exponent, DataType::Int32)}, base.dtype());
}

// Both terms follow one choice of the larger, so the gradient is right at a tie too.
Term softMaximum(const Term& a, const Term& b, double nats_per_unit) {
  const Term a_is_larger = a >= b;
  const Term larger = where(a_is_larger, a, b);
  const Term gap = where(eq(a, b) & isInf(a), 0, where(a_is_larger, b, a) - larger);
  return nats_per_unit == 1 ? larger + log1p(exp(gap)) : larger + log1p(exp2(gap)) * (1 / nats_per_unit);
}

}  // namespace

Term applyPromoted(Op op, const Terms& operands) {
  const DataType dtype = commonType(operands);
  TSFUSER_CHECK(takesType(op, dtype), "{} is not defined for {}", opName(op), typeName(dtype));
  return applyIn(dtype, op, operands);
}

Term applyFloating(Op op, const Terms& operands) {
  return applyIn(commonFloatingType(operands), op, operands);
}

Term applyPredicate(Op op, const Terms& operands) {
  const DataType dtype = commonType(operands);
  Tensors converted;
  for (const Term& operand : operands) {
    converted.push_back(convert(operand, dtype));
  }
  return applyBroadcasting(op, std::move(converted), DataType::Bool);
}

Term isInf(const Term& x) {
  return eq(abs(convert(x, commonFloatingType({x}))), kInfinity);
}

Term isFinite(const Term& x) {
  return abs(convert(x, commonFloatingType({x}))) < kInfinity;
}

Term copy(const Term& x) {
  return applyIn(x.dtype(), Op::Copy, {x});
}

Term detach(const Term& x) {
  return applyIn(x.dtype(), Op::Detach, {x});
}

Term where(const Term& condition, const Term& a, const Term& b) {
  const DataType dtype = commonType({a, b});
  return applyBroadcasting(Op::Where, {convert(condition, DataType::Bool), convert(a, dtype), convert(b, dtype)},
                           dtype);
}

Term truncDiv(const Term& a, const Term& b) {
  const Term quotient = applyPromoted(Op::Div, {a, b});
  return isFloating(quotient.dtype()) ? trunc(quotient) : quotient;
}

bool hasShortForm(double exponent) {
  const double size = std::abs(exponent);
  return size == 0.5 || (size >= 1 && size <= kMaxWholeExponent && size == std::trunc(size));
}

Term pow(const Term& base, const Term& exponent) {
  const DataType dtype = commonType({base, exponent});
  const double power = exponent.isNumber() ? std::get<double>(convertNumber(exponent.number(), DataType::Double)) : 0;
  if (!isFloating(dtype) || !hasShortForm(power)) {
    return applyPromoted(Op::Pow, {base, exponent});
  }
  const Term x = convert(base, dtype);
  if (std::abs(power) == 0.5) {
    return power > 0 ? sqrt(x) : rsqrt(x);
  }
  const auto count = static_cast<int64_t>(std::abs(power));
  if (power > 0) {
    return count == 1 ? copy(x) : wholePow(x, count);
  }
  // The gradient of 1 / x^n overflows long before its value does.
  return count <= 2 ? reciprocal(wholePow(x, count)) : wholePow(reciprocal(x), count);
}

Term frac(const Term& x) {
  return x - trunc(x);
}

Term clamp(const Term& x, const Term& low, const Term& high) {
  return clampMax(clampMin(x, low), high);
}

Term fmax(const Term& a, const Term& b) {
  return where((a >= b) | isNan(b), a, b);
}

Term fmin(const Term& a, const Term& b) {
  return where((a <= b) | isNan(b), a, b);
}

Term lerp(const Term& start, const Term& end, const Term& weight) {
  // Measuring from the nearer end gives that end exactly.
  const Term w = convert(weight, commonFloatingType({start, end, weight}));
  const Term near_start = abs(w) < 0.5;
  return where(near_start, start, end) + where(near_start, w, w - 1) * (end - start);
}

Term logAddExp(const Term& a, const Term& b) {
  return softMaximum(a, b, 1);
}

Term logAddExp2(const Term& a, const Term& b) {
  return softMaximum(a, b, M_LN2);
}

Term sinc(const Term& x) {
  const Term is_zero = eq(x, 0);
  const Term angle = x * M_PI;
  const Term safe = where(is_zero, 1, angle);
  // The series has the right derivatives at 0.
  return where(is_zero, 1 - square(where(is_zero, angle, 0)) * (1.0 / 6), sin(safe) / safe);
}

Term trigamma(const Term& x) {
  // Written with primitives, so that it has derivatives of every order: reflect, step up by 10, and end with the
  // series.
  const Term value = convert(x, commonFloatingType({x}));
  const Term is_reflected = value < 0.5;
  const Term start = where(is_reflected, 1 - value, value);
  const Term inverse = reciprocal(start + 10);
  const Term z = square(inverse);
  Term series = 7.0 / 6;
  for (const double bernoulli : {-691.0 / 2730, 5.0 / 66, -1.0 / 30, 1.0 / 42, -1.0 / 30, 1.0 / 6}) {
    series = series * z + bernoulli;
  }
  Term sum = inverse * (1 + 0.5 * inverse + z * series);
  for (int step = 9; step >= 0; --step) {
    sum = sum + square(reciprocal(start + step));
  }
  const Term angle = where(is_reflected, value - round(value), 0.5) * M_PI;
  return where(is_reflected, square(M_PI / sin(angle)) - sum, sum);
}

}  // namespace tsfuser
