#include "python/elementwise.h"

#include <algorithm>

#include "fuser/ops/activations.h"
#include "fuser/ops/composites.h"
#include "fuser/ops/math_functions.h"
#include "fuser/ops/promotion.h"

namespace tsfuser::python {
namespace {

using T = const Term&;

bool hasTensor(const Arguments& arguments) {
  return std::any_of(arguments.begin(), arguments.end(), [](const Argument& argument) { return !argument.is_scalar; });
}

// Each of these makes an op of a function, which is given its arguments promoted together.

ElementwiseOp unary(Term (*function)(T)) {
  return {1, [=](const Arguments& arguments) { return function(promoted(arguments).at(0)); }};
}

ElementwiseOp binary(Term (*function)(T, T)) {
  return {2, [=](const Arguments& arguments) {
            const Terms x = promoted(arguments);
            return function(x.at(0), x.at(1));
          }};
}

ElementwiseOp withArity(size_t arity, Term (*function)(const Terms&)) {
  return {arity, [=](const Arguments& arguments) { return function(promoted(arguments)); }};
}

// An op that only chooses among its arguments makes no new digits, so a 16-bit result is not left as a Float.
ElementwiseOp selecting(const ElementwiseOp& op) {
  return {op.arity, [op](const Arguments& arguments) {
            const Term chosen = op.build(arguments);
            return hasTensor(arguments) ? convert(chosen, resultTypeOf(arguments)) : chosen;
          }};
}

// The condition takes no part in the result's type.
Term buildWhere(const Arguments& arguments) {
  const Arguments sides{arguments.at(1), arguments.at(2)};
  if (!hasTensor(arguments)) {
    const Terms scalars = promoted(sides);
    return where(arguments[0].term, scalars[0], scalars[1]);
  }
  const DataType dtype = resultTypeOf(sides);
  const DataType wide = computeType(dtype);
  return convert(where(arguments[0].term, convert(sides[0].term, wide), convert(sides[1].term, wide)), dtype);
}

std::map<std::string, ElementwiseOp> makeOps() {
  std::map<std::string, ElementwiseOp> ops{
      {"abs", unary(abs)},
      {"bitwise_not", unary(bitwiseNot)},
      {"ceil", unary(ceil)},
      {"erfcinv", unary(erfcInv)},
      {"floor", unary(floor)},
      {"frac", unary(frac)},
      {"isfinite", unary(isFinite)},
      {"isinf", unary(isInf)},
      {"isnan", unary(isNan)},
      {"isneginf", unary(isNegInf)},
      {"isposinf", unary(isPosInf)},
      {"isreal", unary([](T x) { return logicalOr(x, true); })},  // complex numbers come here as their parts
      {"logical_not", unary(logicalNot)},
      {"neg", unary(neg)},
      {"real", unary(copy)},
      {"relu", unary(relu)},
      {"round", unary(round)},
      {"set", unary(copy)},
      {"sign", unary(sign)},
      {"signbit", unary(signBit)},
      {"silu", unary(silu)},
      {"trunc", unary(trunc)},

      {"add", binary(add)},
      {"atan2", binary(atan2)},
      {"bitwise_and", binary(bitwiseAnd)},
      {"bitwise_left_shift", binary(shiftLeft)},
      {"bitwise_or", binary(bitwiseOr)},
      {"bitwise_right_shift", binary(shiftRight)},
      {"bitwise_xor", binary(bitwiseXor)},
      {"div", binary(div)},
      {"eq", binary(eq)},
      {"fmod", binary(fmod)},
      {"gcd", binary(gcd)},
      {"ge", binary(ge)},
      {"gt", binary(gt)},
      {"hypot", binary(hypot)},
      {"le", binary(le)},
      {"logical_and", binary(logicalAnd)},
      {"logical_or", binary(logicalOr)},
      {"lt", binary(lt)},
      {"mod", binary(fmod)},
      {"mul", binary(mul)},
      {"ne", binary(ne)},
      {"nextafter", binary(nextAfter)},
      {"pow", binary(pow)},
      {"remainder", binary(remainder)},
      {"sub", binary(sub)},
      {"truediv", binary(div)},

      {"add_alpha", withArity(3, [](const Terms& x) { return x[0] + x[1] * x[2]; })},
      {"sub_alpha", withArity(3, [](const Terms& x) { return x[0] - x[1] * x[2]; })},
      {"addcmul", withArity(4, [](const Terms& x) { return x[0] + x[1] * x[3] * x[2]; })},
      {"lerp", withArity(3, [](const Terms& x) { return lerp(x[0], x[1], x[2]); })},

      {"clamp_max", selecting(binary(clampMax))},
      {"clamp_min", selecting(binary(clampMin))},
      {"maximum", selecting(binary(maximum))},
      {"minimum", selecting(binary(minimum))},
      {"threshold", selecting(withArity(3, [](const Terms& x) { return threshold(x[0], x[1], x[2]); }))},
      {"where", {3, buildWhere}},
  };
  for (const MathFunction& row : kMathFunctions) {
    ops.emplace(row.name, unary(row.function));
  }
  return ops;
}

}  // namespace

DataType resultTypeOf(const Arguments& arguments) {
  std::vector<OperandType> types;
  for (const auto& [term, is_scalar] : arguments) {
    types.push_back(is_scalar ? OperandType::ofScalar(term.dtype())
                              : OperandType::ofTensor(term.dtype(), term->rank()));
  }
  return resultType(types);
}

Terms promoted(const Arguments& arguments) {
  const bool has_tensor = hasTensor(arguments);
  const DataType dtype = computeType(resultTypeOf(arguments));
  Terms terms;
  for (const auto& [term, is_scalar] : arguments) {
    if (!has_tensor) {
      terms.emplace_back(term.tensor());
    } else {
      // A literal stays one, since ops such as pow have shorter forms for some.
      terms.push_back(is_scalar && !term.isNumber() ? convert(term, dtype) : term);
    }
  }
  return terms;
}

const std::map<std::string, ElementwiseOp>& elementwiseOps() {
  static const std::map<std::string, ElementwiseOp> ops = makeOps();
  return ops;
}

}  // namespace tsfuser::python
