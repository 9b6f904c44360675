#pragma once

// The elementwise ops of the Python front end: nvFuser's names for the functions of fuser/ops.

#include <functional>
#include <map>
#include <string>

#include "fuser/ops/term.h"

namespace tsfuser::python {

// A tensor or a scalar of a definition. A scalar promotes as a Python number does, even where `term` is a tensor that
// holds its value.
struct Argument {
  Term term;
  bool is_scalar;
};

using Arguments = std::vector<Argument>;

// The type that PyTorch would give an elementwise result.
DataType resultTypeOf(const Arguments& arguments);
// Terms that the functions of fuser/ops combine in that type. Scalars on their own keep all their digits.
Terms promoted(const Arguments& arguments);

struct ElementwiseOp {
  size_t arity;
  std::function<Term(const Arguments&)> build;
};

// By name.
const std::map<std::string, ElementwiseOp>& elementwiseOps();

}  // namespace tsfuser::python
