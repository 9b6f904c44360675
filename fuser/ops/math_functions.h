#pragma once

// The smooth functions of one operand whose result is floating, whatever the operand's type. A row here makes both the
// TorchScript op `aten::NAME` and the Python front end's `fd.ops.NAME`.

#include <cmath>

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

struct MathFunction {
  enum class Saves : uint8_t { Operand, Result, Nothing };

  const char* name;  // PyTorch's
  Term (*function)(const Term&);
  Saves saves = Saves::Operand;  // for PyTorch's backward pass
};

inline constexpr MathFunction kMathFunctions[] = {
    {"acos", acos},
    {"acosh", acosh},
    {"asin", asin},
    {"asinh", asinh},
    {"atan", atan},
    {"atanh", atanh},
    {"cos", cos},
    {"cosh", cosh},
    {"deg2rad", [](const Term& x) { return x * (M_PI / 180); }, MathFunction::Saves::Nothing},
    {"digamma", digamma},
    {"erf", erf},
    {"erfc", erfc},
    {"erfinv", erfinv},
    {"exp", exp, MathFunction::Saves::Result},
    {"exp2", exp2, MathFunction::Saves::Result},
    {"expm1", expm1, MathFunction::Saves::Result},
    {"lgamma", lgamma},
    {"log", log},
    {"log10", log10},
    {"log1p", log1p},
    {"log2", log2},
    {"rad2deg", [](const Term& x) { return x * (180 / M_PI); }, MathFunction::Saves::Nothing},
    {"reciprocal", reciprocal, MathFunction::Saves::Result},
    {"rsqrt", rsqrt, MathFunction::Saves::Result},
    {"sigmoid", sigmoid, MathFunction::Saves::Result},
    {"sin", sin},
    {"sinc", sinc},
    {"sinh", sinh},
    {"sqrt", sqrt, MathFunction::Saves::Result},
    {"tan", tan, MathFunction::Saves::Result},
    {"tanh", tanh, MathFunction::Saves::Result},
};

}  // namespace tsfuser
