#include "fuser/ops/primitive_table.h"

#include <array>
#include <cmath>

#include "fuser/error.h"
#include "fuser/ops/arithmetic.h"

namespace tsfuser {

namespace {

// A format string over the operands {0}, {1} and {2}. {T} is the type of the first, {U} the unsigned type that it wraps
// in, and {f} the suffix of CUDA's math functions. Null where the op is not defined.
struct Form {
  const char* text = nullptr;
  const char* header = nullptr;
};

constexpr Form math(const char* text) {
  return {text, "math.cuh"};
}
constexpr Form integer(const char* text) {
  return {text, "integer.cuh"};
}
constexpr Form special(const char* text) {
  return {text, "special.cuh"};
}
constexpr Form random(const char* text) {
  return {text, "random.cuh"};
}

struct Forms {
  Form real = {};
  Form whole = {};
  Form logical = {};
  Form approximate = {};  // for Float; `real` serves where there is none
  Form narrow = {};       // for integers of up to 32 bits; `whole` serves where there is none
};

constexpr Forms always(const char* text) {
  return {{text}, {text}, {text}};
}
constexpr Forms real(const char* text, Form approximate = {}) {
  return {{text}, {}, {}, approximate};
}
constexpr Forms rounding(const char* text) {
  return {{text}, {"{0}"}};
}

// What a derivative is written in: y = op(a, b, c), whose gradient is g, and the operand k that is asked for.
struct Point {
  Term a, b, c, y, g;
  size_t k;
};

struct GradientRule {
  Term (*gradient)(const Point&) = nullptr;  // the number 0 where it is zero everywhere
};

// clang-format off
#define DERIVATIVE(...)                                      \
  GradientRule{[](const Point& point) -> Term {              \
    [[maybe_unused]] const auto& [a, b, c, y, g, k] = point; \
    return __VA_ARGS__;                                      \
  }}

constexpr GradientRule kNone;
constexpr GradientRule kZero = DERIVATIVE(0);

struct Primitive {
  Op op;
  const char* name;
  int cost;
  Forms forms;
  GradientRule derivative;
};

Term shareAtTie(const Term& g, const Term& a, const Term& b, const Term& loses) {
  return where(loses, 0, where(eq(a, b), g * 0.5, g));
}

Term powGradient(const Point& p) {
  if (p.k == 0) {
    const Term is_flat = eq(p.b, 0);
    return where(is_flat, 0, p.g * (p.b * pow(p.a, where(is_flat & eq(p.a, 0), 1, p.b - 1))));
  }
  const Term is_flat = eq(p.a, 0) & (p.b >= 0);
  return p.g * (p.y * log(where(is_flat, 1, p.a)));
}

Term wholePowGradient(const Point& p) {
  const auto exponent = std::get<int64_t>(p.b->definition()->number);
  return p.g * (exponent * pow(p.a, exponent - 1));
}

Term reciprocalOrZero(const Term& x) {
  return applyFloating(Op::ReciprocalOrZero, {x});
}

constexpr Forms kLarger{math("maximum({0}, {1})"), {"{0} > {1} ? {0} : {1}"}, {"{0} || {1}"}, {},
                        {"({T})choose({0} > {1}, {0}, {1})"}};
constexpr Forms kSmaller{math("minimum({0}, {1})"), {"{0} < {1} ? {0} : {1}"}, {"{0} && {1}"}, {},
                         {"({T})choose({0} < {1}, {0}, {1})"}};
constexpr Forms kRoot = real("sqrt{f}({0})", math("fastSqrt({0})"));
constexpr double kInverseRootTwoPi = M_2_SQRTPI * M_SQRT1_2 / 2;

constexpr Primitive kPrimitives[] = {
    {Op::Copy, "copy", 0, always("{0}"), DERIVATIVE(g)},
    {Op::Cast, "cast", 1, always("{0}"), DERIVATIVE(convert(g, computeType(a.dtype())))},
    {Op::Detach, "detach", 0, always("{0}"), kNone},
    {Op::Where, "where", 1, always("{0} ? {1} : {2}"), DERIVATIVE(k == 1 ? where(a, g, 0) : where(a, 0, g))},
    {Op::Add, "add", 1, {{"{0} + {1}"}, {"({T})(({U}){0} + {1})"}, {"{0} || {1}"}}, DERIVATIVE(g)},
    {Op::Sub, "sub", 1, {{"{0} - {1}"}, {"({T})(({U}){0} - {1})"}}, DERIVATIVE(k == 0 ? g : -g)},
    {Op::Mul, "mul", 1, {{"{0} * {1}"}, {"({T})(({U}){0} * {1})"}, {"{0} && {1}"}}, DERIVATIVE(g * (k == 0 ? b : a))},
    {Op::Div, "div", 10, {{"{0} / {1}"}, integer("truncatedQuotient<{T}>({0}, {1})"), {}, math("fastDivide({0}, {1})")},
     DERIVATIVE(k == 0 ? g / b : -(g / b * y))},
    {Op::Neg, "neg", 1, {{"-({0})"}, {"({T})(0 - ({U}){0})"}}, DERIVATIVE(-g)},
    {Op::Fma, "fma", 1, {{"fma{f}({0}, {1}, {2})"}, {"({T})(({U}){0} * {1} + {2})"}, {"({0} && {1}) || {2}"}},
     DERIVATIVE(k == 2 ? g : g * (k == 0 ? b : a))},
    {Op::Reciprocal, "reciprocal", 8, real("1 / {0}", math("fastReciprocal({0})")), DERIVATIVE(-(g * y * y))},
    {Op::Max, "max", 1, kLarger, DERIVATIVE(shareAtTie(g, a, b, k == 0 ? a < b : b < a))},
    {Op::Min, "min", 1, kSmaller, DERIVATIVE(shareAtTie(g, a, b, k == 0 ? a > b : b > a))},
    {Op::And, "and", 1, {{}, {"{0} & {1}"}, {"{0} && {1}"}}, kNone},
    {Op::Or, "or", 1, {{}, {"{0} | {1}"}, {"{0} || {1}"}}, kNone},
    {Op::Equal, "eq", 1, always("{0} == {1}"), kNone},
    {Op::Resolve, "resolve", 4, {{}, {"{1} == 0 ? {0} : ({T})(({U}){0} + *(const {T}*){1})"}}, kNone},

    {Op::NotEqual, "ne", 1, always("{0} != {1}"), kNone},
    {Op::Less, "lt", 1, always("{0} < {1}"), kNone},
    {Op::LessEqual, "le", 1, always("{0} <= {1}"), kNone},
    {Op::SignBit, "signbit", 1, {{"copysign{f}(1.0{f}, {0}) < 0"}, {"(long long){0} < 0"}, {"false"}}, kNone},
    {Op::Xor, "xor", 1, {{}, {"{0} ^ {1}"}, {"{0} != {1}"}}, kNone},
    {Op::Not, "not", 1, {{}, {"({T})~{0}"}, {"!{0}"}}, kNone},
    {Op::ShiftLeft, "lshift", 2, {{}, integer("shiftLeft<{T}>({0}, {1})")}, kNone},
    {Op::ShiftRight, "rshift", 2, {{}, integer("shiftRight<{T}>({0}, {1})")}, kNone},
    {Op::Gcd, "gcd", 200, {{}, integer("greatestCommonDivisor<{T}>({0}, {1})")}, kNone},
    {Op::OrderKey, "order_key", 4, {math("orderKey({0})")}, kNone},

    {Op::ClampMin, "clamp_min", 1, kLarger, DERIVATIVE(where(k == 0 ? a >= b : a < b, g, 0))},
    {Op::ClampMax, "clamp_max", 1, kSmaller, DERIVATIVE(where(k == 0 ? a <= b : a > b, g, 0))},
    {Op::Relu, "relu", 1, {math("maximum({0}, 0.0{f})"), {"{0} > 0 ? {0} : 0"}, {}, {}, {"({T})choose({0} > 0, {0}, 0)"}},
     DERIVATIVE(where(y <= 0, 0, g))},

    {Op::Abs, "abs", 1, {{"fabs{f}({0})"}, {"{0} > 0 ? {0} : ({T})((long long){0} < 0 ? 0 - ({U}){0} : 0)"}},
     DERIVATIVE(g * sign(a))},
    {Op::Sign, "sign", 3, {{"({0} > 0) - ({0} < 0)"}, {"({0} > 0) - ((long long){0} < 0)"}, {"{0}"}}, kZero},
    {Op::CopySign, "copysign", 1, real("copysign{f}({0}, {1})"),
     DERIVATIVE(k == 0 ? g * (sign(a) * sign(y)) : Term(0))},
    {Op::NextAfter, "nextafter", 8, real("nextafter{f}({0}, {1})"), DERIVATIVE(k == 0 ? where(ne(a, b), g, 0) : Term(0))},
    {Op::Floor, "floor", 1, rounding("floor{f}({0})"), kZero},
    {Op::Ceil, "ceil", 1, rounding("ceil{f}({0})"), kZero},
    {Op::Trunc, "trunc", 1, rounding("trunc{f}({0})"), kZero},
    {Op::Round, "round", 1, rounding("rint{f}({0})"), kZero},
    {Op::FloorDiv, "floor_div", 50, {special("flooredDivide({0}, {1})"), integer("flooredQuotient<{T}>({0}, {1})")},
     kZero},
    {Op::Remainder, "remainder", 35, {special("flooredModulo({0}, {1})"), integer("flooredRemainder<{T}>({0}, {1})")},
     DERIVATIVE(k == 0 ? g : -(g * floorDiv(a, b)))},
    {Op::Fmod, "fmod", 30, {{"fmod{f}({0}, {1})"}, integer("truncatedRemainder<{T}>({0}, {1})")},
     DERIVATIVE(k == 0 ? g : -(g * truncDiv(a, b)))},

    {Op::Pow, "pow", 60, {{"pow{f}({0}, {1})"}, integer("integerPow<{T}>({0}, {1})")}, {powGradient}},
    {Op::WholePow, "whole_pow", 3, {math("wholePow({0}, {1})")}, {wholePowGradient}},
    {Op::Sqrt, "sqrt", 8, kRoot, DERIVATIVE(g / (y + y))},
    {Op::Rsqrt, "rsqrt", 4, real("rsqrt{f}({0})"), DERIVATIVE(g * y * y * y * -0.5)},
    {Op::NormSqrt, "norm", 8, kRoot, DERIVATIVE(g * reciprocalOrZero(y + y))},
    {Op::ReciprocalOrZero, "reciprocal_or_zero", 10, real("{0} == 0 ? 0 : 1 / {0}"), DERIVATIVE(-(g * y * y))},
    {Op::Hypot, "hypot", 20, real("hypot{f}({0}, {1})"), DERIVATIVE(g * ((k == 0 ? a : b) / y))},

    {Op::Exp, "exp", 8, real("exp{f}({0})", math("fastExp({0})")), DERIVATIVE(g * y)},
    {Op::Exp2, "exp2", 4, real("exp2{f}({0})", math("fastExp2({0})")), DERIVATIVE(g * y * M_LN2)},
    {Op::Expm1, "expm1", 20, real("expm1{f}({0})", math("fastExpm1({0})")), DERIVATIVE(g * (y + 1))},
    {Op::Log, "log", 20, real("log{f}({0})", math("fastLog2({0}) * 0.693147181f")), DERIVATIVE(g / a)},
    {Op::Log2, "log2", 20, real("log2{f}({0})", math("fastLog2({0})")), DERIVATIVE(g / (a * M_LN2))},
    {Op::Log10, "log10", 20, real("log10{f}({0})", math("fastLog2({0}) * 0.301029996f")), DERIVATIVE(g / (a * M_LN10))},
    {Op::Log1p, "log1p", 25, real("log1p{f}({0})", math("fastLog1p({0})")), DERIVATIVE(g / (a + 1))},
    {Op::Sigmoid, "sigmoid", 16, real("1 / (1 + exp{f}(-({0})))", math("fastSigmoid({0})")),
     DERIVATIVE(g * ((1 - y) * y))},
    {Op::Sin, "sin", 25, real("sin{f}({0})"), DERIVATIVE(g * cos(a))},
    {Op::Cos, "cos", 25, real("cos{f}({0})"), DERIVATIVE(-(g * sin(a)))},
    {Op::Tan, "tan", 30, real("tan{f}({0})"), DERIVATIVE(g * (1 + y * y))},
    {Op::Asin, "asin", 25, real("asin{f}({0})"), DERIVATIVE(g * rsqrt(1 - a * a))},
    {Op::Acos, "acos", 25, real("acos{f}({0})"), DERIVATIVE(-(g * rsqrt(1 - a * a)))},
    {Op::Atan, "atan", 25, real("atan{f}({0})"), DERIVATIVE(g / (1 + a * a))},
    {Op::Atan2, "atan2", 40, real("atan2{f}({0}, {1})"),
     DERIVATIVE(g * (k == 0 ? b : -a) * reciprocalOrZero(a * a + b * b))},
    {Op::Sinh, "sinh", 25, real("sinh{f}({0})"), DERIVATIVE(g * cosh(a))},
    {Op::Cosh, "cosh", 15, real("cosh{f}({0})"), DERIVATIVE(g * sinh(a))},
    {Op::Tanh, "tanh", 16, real("tanh{f}({0})", math("fastTanh({0})")), DERIVATIVE(g * (1 - y * y))},
    {Op::Asinh, "asinh", 40, real("asinh{f}({0})"), DERIVATIVE(g * rsqrt(a * a + 1))},
    {Op::Acosh, "acosh", 40, real("acosh{f}({0})"), DERIVATIVE(g * rsqrt(a * a - 1))},
    {Op::Atanh, "atanh", 35, real("atanh{f}({0})"), DERIVATIVE(g / (1 - a * a))},

    {Op::Erf, "erf", 25, real("erf{f}({0})", math("fastErf({0})")), DERIVATIVE(g * (exp(-(a * a)) * M_2_SQRTPI))},
    {Op::Erfc, "erfc", 45, real("erfc{f}({0})"), DERIVATIVE(g * (exp(-(a * a)) * -M_2_SQRTPI))},
    {Op::Erfinv, "erfinv", 30, real("erfinv{f}({0})"), DERIVATIVE(g * (exp(y * y) * (1 / M_2_SQRTPI)))},
    {Op::NormalCdf, "normal_cdf", 25,
     real("0.5{f} + 0.5{f} * erf{f}({0} * 0.70710678118654752{f})", math("fastNormalCdf({0})")),
     DERIVATIVE(g * (exp(a * a * -0.5) * kInverseRootTwoPi))},
    {Op::Lgamma, "lgamma", 100, real("lgamma{f}({0})"), DERIVATIVE(g * digamma(a))},
    {Op::Digamma, "digamma", 200, {special("({T})digamma({0})")}, DERIVATIVE(g * trigamma(a))},

    {Op::PhiloxLow, "philox", 25, {{}, random("philox({0}, {1}, {2}).low")}, kNone},
    {Op::PhiloxHigh, "philox_high", 25, {{}, random("philox({0}, {1}, {2}).high")}, kNone},
    {Op::BoxMuller, "normal", 40, {{}, random("boxMuller({0}, {1}, {2})")}, kNone},
};
// clang-format on

#undef DERIVATIVE

// The rows by their op's number. Two rows for one op, or a number beyond the table's length, do not compile.
constexpr auto kRowsByOp = [] {
  std::array<const Primitive*, std::size(kPrimitives)> rows{};
  for (const Primitive& primitive : kPrimitives) {
    const Primitive*& row = rows.at(static_cast<size_t>(primitive.op));
    row = row == nullptr ? &primitive : throw InternalError("an op has two rows");
  }
  return rows;
}();

const Primitive& rowOf(Op op) {
  const auto number = static_cast<size_t>(op);
  TSFUSER_ASSERT(number < kRowsByOp.size(), "op {} has no row in the table of primitives", number);
  return *kRowsByOp[number];
}

bool isNarrowInteger(DataType dtype) {
  return isIntegral(dtype) && dtype != DataType::Int64;
}

const Form& formOf(Op op, DataType dtype, bool approximate) {
  const Forms& forms = rowOf(op).forms;
  if (approximate && dtype == DataType::Float && forms.approximate.text != nullptr) {
    return forms.approximate;
  }
  if (isNarrowInteger(dtype) && forms.narrow.text != nullptr) {
    return forms.narrow;
  }
  return isFloating(dtype) ? forms.real : isIntegral(dtype) ? forms.whole : forms.logical;
}

// Goes the way that eager does: through Float to and from 16 bits, and from a float through a wide integer.
Spelling spellCast(const std::string& operand, DataType from, DataType to) {
  if (from == to) {
    return {operand, nullptr};
  }
  if (is16BitFloat(from)) {
    return spellCast(fmt::format("toFloat({})", operand), DataType::Float, to);
  }
  if (is16BitFloat(to)) {
    return {fmt::format("to{}({})", typeName(to), spellCast(operand, from, DataType::Float).text), nullptr};
  }
  if (to == DataType::Bool) {
    return {operand + " != 0", nullptr};
  }
  if (isFloating(from) && isIntegral(to)) {
    const bool is_wide = to == DataType::Int64 || to == DataType::UInt8;
    return {fmt::format("({})toInt{}({})", typeName(to), is_wide ? 64 : 32, operand), "math.cuh"};
  }
  return {fmt::format("({}){}", typeName(to), operand), nullptr};
}

}  // namespace

const char* opName(Op op) {
  return rowOf(op).name;
}

bool takesType(Op op, DataType dtype) {
  return formOf(op, dtype, false).text != nullptr;
}

Spelling spellOp(Op op, const std::vector<std::string>& operands, const std::vector<DataType>& operand_types,
                 DataType result_type, bool approximate) {
  const DataType dtype = operand_types.at(0);
  if (op == Op::Cast) {
    return spellCast(operands.at(0), dtype, result_type);
  }
  if (op == Op::Where && isNarrowInteger(result_type)) {
    return {fmt::format("({})choose({}, {}, {})", typeName(result_type), operands[0], operands[1], operands[2]),
            nullptr};
  }
  const Form& form = formOf(op, dtype, approximate);
  const bool can_move_16_bits = op == Op::Copy || op == Op::Detach;
  TSFUSER_CHECK(form.text != nullptr && (can_move_16_bits || !is16BitFloat(dtype)), "{} is not defined for {}",
                opName(op), typeName(dtype));
  const auto operand = [&](size_t k) { return k < operands.size() ? operands[k] : std::string(); };
  return {fmt::format(fmt::runtime(form.text), operand(0), operand(1), operand(2), fmt::arg("T", typeName(dtype)),
                      fmt::arg("U", dtype == DataType::Int64 ? "unsigned long long" : "unsigned"),
                      fmt::arg("f", dtype == DataType::Float ? "f" : "")),
          form.header};
}

int opCost(Op op) {
  return rowOf(op).cost;
}

bool passesGradient(Op op, size_t k) {
  return rowOf(op).derivative.gradient != nullptr && !(op == Op::Where && k == 0) && !(op == Op::WholePow && k == 1);
}

TensorView* operandGradient(const Expr& expr, size_t k, TensorView* gradient) {
  if (!passesGradient(expr.op, k)) {
    return nullptr;
  }
  Fusion& fusion = *gradient->fusion();
  const FusionGuard guard(&fusion);
  const size_t first = fusion.exprCount();
  const auto operand = [&](size_t n) { return n < expr.operands.size() ? Term(expr.operands[n]) : Term(0); };
  const Term result =
      rowOf(expr.op).derivative.gradient({operand(0), operand(1), operand(2), expr.output, gradient, k});
  if (expr.approximate) {
    fusion.approximateSince(first);
  }
  return result.isNumber() ? nullptr : result.tensor();
}

}  // namespace tsfuser
