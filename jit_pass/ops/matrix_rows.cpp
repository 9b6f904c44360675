// Traces, and the determinants and inverses of small matrices.

#include "jit_pass/ops/matrix_rows.h"

#include "fuser/ops/reductions.h"
#include "fuser/ops/small_matrices.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

// The value of `matrices`, with a constant size along the last two axes.
TensorView* smallMatrices(const Operand& matrices) {
  checkSquare(matrices);
  TSFUSER_CHECK(matrices.dtype() == c10::kFloat || matrices.dtype() == c10::kDouble,
                "the matrices are neither float32 nor float64");
  if (matrices.size(-1) == 0 || !holds(matrices.size(-1) <= kLargestSmallMatrix)) {
    throw EndsGroup(fmt::format("the matrices do not have 1 to {} rows", kLargestSmallMatrix));
  }
  Indices sizes = matrices.sizes();
  sizes.end()[-2] = sizes.back() = specialize(sizes.back());
  const IndexMap same = identityView(sizes).map;
  return sizes == matrices.sizes() ? matrices.value() : read(matrices.value(), sizes, same, same);
}

void traceOp(Call& call) {
  const Operand matrix = call.tensor(0);
  TSFUSER_CHECK(matrix.rank() == 2, "a trace needs a matrix");
  TSFUSER_SUPPORT(matrix.dtype() != c10::kBool, "only CUDA has the trace of bools");
  const c10::ScalarType dtype = c10::isFloatingType(matrix.dtype()) ? matrix.dtype() : c10::kLong;
  call.giveContiguous(sum(applyView(matrix.value(), diagonalView(matrix.sizes(), 0, 1, 0)), {0}), dtype);
}

void determinantOp(Call& call) {
  call.giveContiguous(determinant(smallMatrices(call.tensor(0))), call.tensor(0).dtype());
}

void inverseOp(Call& call) {
  call.give(inverted(call.tensor(0)));
}

}  // namespace

void checkSquare(const Operand& tensor) {
  TSFUSER_CHECK(tensor.rank() >= 2 && holds(equal(tensor.size(-2), tensor.size(-1))), "the matrices are not square");
}

Operand inverted(const Operand& matrices) {
  TensorView* value = inverse(smallMatrices(matrices));
  std::vector<int> by_columns = axesInOrder(matrices.rank());
  std::swap(by_columns.end()[-2], by_columns.back());
  return Operand::fresh(value, matrices.dtype(), stridesInOrder(value->sizes(), by_columns));
}

void addMatrixRows(OpRows& rows) {
  addRow(rows, {"aten::trace", OpKind::Compute, traceOp});
  const size_t first = rows.size();
  rows.push_back({"aten::linalg_det", OpKind::Compute, determinantOp});
  rows.push_back({"aten::linalg_inv", OpKind::Compute, inverseOp});
  NewRows(rows, first).with(&OpRow::slow_alone, SlowAlone::Always);
}

}  // namespace tsfuser
