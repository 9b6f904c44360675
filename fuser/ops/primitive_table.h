#pragma once

#include <string>

#include "fuser/ir/fusion.h"

namespace tsfuser {

// The op's name in the printed IR and in kernel names.
const char* opName(Op op);

// Whether the op is defined where its first operand has `dtype`.
bool takesType(Op op, DataType dtype);

struct Spelling {
  std::string text;    // a CUDA expression that is safe to assign to a variable of the result's type
  const char* header;  // the device header that it needs besides base.cuh ("math.cuh"), or null
};

// `op` applied to `operands`, which are variables, array elements or parenthesised expressions.
Spelling spellOp(Op op, const std::vector<std::string>& operands, const std::vector<DataType>& operand_types,
                 DataType result_type, bool approximate);
// A CUDA expression of type `dtype` with exactly this value.
std::string spellNumber(const Number& number, DataType dtype);

// Roughly how many instructions the op takes. The schedulers weigh recomputing a value against keeping it.
int opCost(Op op);

// Whether a gradient passes from the op's result to operand `k`, be it zero.
bool passesGradient(Op op, size_t k);
// The gradient of operand `k` of the elementwise `expr`, before any sum over broadcast axes. `gradient` has the compute
// type of the result, and the answer that of the operand. Null where it is zero everywhere.
TensorView* operandGradient(const Expr& expr, size_t k, TensorView* gradient);

}  // namespace tsfuser
