#pragma once

// The smooth functions of one operand whose result is floating, whatever the operand's type. A row here makes both the
// TorchScript op `aten::NAME` and the Python front end's `fd.ops.NAME`.

#include <cmath>

#include "fuser/ops/arithmetic.h"

namespace tsfuser {

struct MathFunction {
  const char* name;  // PyTorch's
  Term (*function)(const Term&);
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
    {"deg2rad", [](const Term& x) { return x * (M_PI / 180); }},
    {"digamma", digamma},
    {"erf", erf},
    {"erfc", erfc},
    {"erfinv", erfinv},
    {"exp", exp},
    {"exp2", exp2},
    {"expm1", expm1},
    {"lgamma", lgamma},
    {"log", log},
    {"log10", log10},
    {"log1p", log1p},
    {"log2", log2},
    {"rad2deg", [](const Term& x) { return x * (180 / M_PI); }},
    {"reciprocal", reciprocal},
    {"rsqrt", rsqrt},
    {"sigmoid", sigmoid},
    {"sin", sin},
    {"sinc", sinc},
    {"sinh", sinh},
    {"sqrt", sqrt},
    {"tan", tan},
    {"tanh", tanh},
};

}  // namespace tsfuser
