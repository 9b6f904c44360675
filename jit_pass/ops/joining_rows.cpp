#include <algorithm>

#include "fuser/ops/arithmetic.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

constexpr int64_t kHighestDifference = 8;

Operand joined(const Operands& parts, int64_t dim) {
  TSFUSER_CHECK(!parts.empty(), "there is nothing to join");
  const c10::ScalarType dtype = resultType(parts);
  // A 1-D tensor of no elements may stand beside tensors of any shape.
  const auto is_placeholder = [](const Operand& part) { return part.sizes() == Indices{0}; };
  const bool has_shape = !std::all_of(parts.begin(), parts.end(), is_placeholder);
  c10::MemoryFormat format = suggestedFormat(parts[0]);
  Tensors values;
  for (const Operand& part : parts) {
    if (format != c10::MemoryFormat::Contiguous && suggestedFormat(part) != format) {
      format = c10::MemoryFormat::Contiguous;
    }
    if (!has_shape || !is_placeholder(part)) {
      values.push_back(part.as(dtype));
    }
  }
  TensorView* value = cat(values, wrapAxis(dim, values[0]->rank()));
  return Operand::fresh(value, dtype, formatStrides(value->sizes(), format));
}

void catOp(Call& call) {
  call.give(joined(call.tensors(0), call.integer(1)));
}

void stackOp(Call& call) {
  const Operands parts = call.tensors(0);
  TSFUSER_CHECK(!parts.empty(), "there is nothing to stack");
  const int rank = parts[0].rank();
  const int axis = wrapAxis(call.integer(1), rank + 1);
  Operands raised;
  for (const Operand& part : parts) {
    TSFUSER_CHECK(sameSizes(part.sizes(), parts[0].sizes()), "the tensors of a stack need one shape");
    raised.push_back(unsqueezed(part, axis));
  }
  Operand result = joined(raised, axis);
  if (axis < rank) {
    // Eager joins the parts along the axis that they have, and splits that.
    const Indices strides = viewedAs(joined(parts, axis), result.sizes()).strides();
    result = Operand::fresh(result.value(), result.dtype(), strides);
  }
  call.give(result);
}

// With leading axes up to `rank`.
Operands atLeast(Operands parts, int rank) {
  for (Operand& part : parts) {
    part = withRankOf(part, rank);
  }
  return parts;
}

void hstackOp(Call& call) {
  const Operands parts = atLeast(call.tensors(0), 1);
  call.give(joined(parts, !parts.empty() && parts[0].rank() == 1 ? 0 : 1));
}

void columnStackOp(Call& call) {
  Operands parts = call.tensors(0);
  for (Operand& part : parts) {
    part = part.rank() <= 1 ? reshaped(part, {part.numel(), 1}) : part;
  }
  call.give(joined(parts, 1));
}

void outerOp(Call& call) {
  TSFUSER_CHECK(call.tensor(0).rank() == 1 && call.tensor(1).rank() == 1, "an outer product needs two vectors");
  const Operands factors = {reshaped(call.tensor(0), {call.tensor(0).numel(), 1}), call.tensor(1)};
  const c10::ScalarType dtype = resultType(factors);
  call.giveElementwise(mul(factors[0].as(dtype), factors[1].as(dtype)), dtype, factors);
}

// Eager returns its input where there is no difference to take, so the pass takes only a constant order of 1 or more.
void diffOp(Call& call) {
  Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(2), x.rank());
  Operands parts;
  for (const size_t k : {3, 0, 4}) {
    if (!call.isNone(k)) {
      parts.push_back(call.tensor(k));
      TSFUSER_CHECK(parts.back().rank() == x.rank(), "argument {} has another rank than the input", k);
    }
  }
  x = parts.size() > 1 ? joined(parts, axis) : x;
  TSFUSER_SUPPORT(x.size(axis) != 0, "the axis is empty");
  for (int64_t k = 0; k < call.integer(1) && x.size(axis) != 0; ++k) {
    const Operands ends = {narrowed(x, axis, 1, x.size(axis) - 1), narrowed(x, axis, 0, x.size(axis) - 1)};
    TensorView* value = (x.dtype() == c10::kBool ? ne : sub)(ends[0].value(), ends[1].value());
    x = Operand::fresh(value, x.dtype(), elementwiseStrides(ends[0].sizes(), ends));
  }
  call.give(x);
}

void crossOp(Call& call) {
  const Operand a = call.tensor(0);
  const Operand b = call.tensor(1);
  TSFUSER_CHECK(a.rank() == b.rank() && a.dtype() == b.dtype() && a.dtype() != c10::kBool,
                "a cross product needs two tensors of one rank and one numeric type");
  int axis = 0;
  if (call.isNone(2)) {
    while (axis + 1 < a.rank() && !holds(equal(a.sizes()[axis], 3))) {
      ++axis;
    }
  }
  axis = wrapAxis(call.isNone(2) ? axis : call.integer(2), a.rank());
  TSFUSER_CHECK(holds(equal(a.sizes()[axis], 3)) && holds(equal(b.sizes()[axis], 3)), "axis {} must have size 3", axis);
  broadcastSizes(a.sizes(), b.sizes());

  Terms u;
  Terms v;
  for (int k = 0; k < 3; ++k) {
    u.emplace_back(narrowed(a, axis, k, 1).value());
    v.emplace_back(narrowed(b, axis, k, 1).value());
  }
  call.giveContiguous(cat({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, axis),
                      a.dtype());
}

}  // namespace

void addJoiningRows(OpRows& rows) {
  const auto has_low_order = [](const ConstantArguments& given) {
    return given[1] != nullptr && given[1]->toInt() >= 1 && given[1]->toInt() <= kHighestDifference;
  };
  const OpRows own = {
      {"aten::cat", OpKind::Compute, catOp},
      {"aten::concat", OpKind::Compute, catOp},
      {"aten::concatenate", OpKind::Compute, catOp},
      {"aten::stack", OpKind::Compute, stackOp},
      {"aten::hstack", OpKind::Compute, hstackOp},
      {"aten::vstack", OpKind::Compute, [](Call& call) { call.give(joined(atLeast(call.tensors(0), 2), 0)); }},
      {"aten::column_stack", OpKind::Compute, columnStackOp},
      {"aten::outer", OpKind::Compute, outerOp},
      {"aten::diff", OpKind::Compute, diffOp, has_low_order},
  };
  rows.insert(rows.end(), own.begin(), own.end());
  addRow(rows, {"aten::cross", OpKind::Compute, crossOp})
      .with(&OpRow::slow_alone, SlowAlone::Always)
      .with(&OpRow::autocast_type, AutocastType::Widest);
  addRow(rows, {"aten::linalg_cross", OpKind::Compute, crossOp}).with(&OpRow::slow_alone, SlowAlone::Always);
}

}  // namespace tsfuser
