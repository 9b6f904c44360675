#include "jit_pass/ops/indexing_rows.h"

#include <algorithm>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/index_arguments.h"

namespace tsfuser {
namespace {

void indexSelectOp(Call& call) {
  const Operand x = call.tensor(0);
  call.giveContiguous(indexSelect(x.value(), indexedAxis(call, x), vectorAt(call, 2)), x.dtype());
}

void gatherOp(Call& call) {
  const Operand x = call.tensor(0);
  TSFUSER_SUPPORT(!call.tracksGradients() || !call.flag(3), "the gradient is sparse");
  call.giveContiguous(gather(x.value(), indexedAxis(call, x), indexAt(call, 2).value()), x.dtype());
}

void takeAlongDimOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand index = call.tensor(1);
  TSFUSER_CHECK(index.dtype() == c10::kLong, "an index cannot have type {}", c10::toString(index.dtype()));
  if (call.isNone(2)) {
    return call.giveContiguous(gather(reshape(x.value(), {x.numel()}), 0, reshape(index.value(), {index.numel()})),
                               x.dtype());
  }
  TSFUSER_CHECK(index.rank() == x.rank(), "the index and the tensor differ in rank");
  const int axis = wrapAxis(call.integer(2), x.rank());
  const auto withLength = [&](Indices sizes, const Index& length) {
    sizes[axis] = length;
    return sizes;
  };
  const Indices rows = broadcastSizes(withLength(x.sizes(), 1), withLength(index.sizes(), 1));
  const Term wrapped = remainder(index.value(), indexValue(maxOf(x.size(axis), 1), DataType::Int64));
  call.giveContiguous(gather(expand(x.value(), withLength(rows, x.size(axis))), axis,
                             expand(wrapped, withLength(rows, index.size(axis)))),
                      x.dtype());
}

void embeddingOp(Call& call) {
  const Operand weight = call.tensor(0);
  const Operand index = indexAt(call, 1);
  TSFUSER_CHECK(weight.rank() == 2, "the weight of an embedding must be a matrix");
  TensorView* rows = indexSelect(weight.value(), 0, index.value());
  if (call.tracksGradients()) {
    TSFUSER_SUPPORT(!call.flag(3) && !call.flag(4), "the gradient is sparse or scaled");
    if (const int64_t padding = call.integer(2); padding >= 0) {
      rows = where(eq(unsqueeze(index.value(), -1), padding), detach(rows), rows);
    }
  }
  call.giveContiguous(rows, weight.dtype());
}

// The strides that eager gives the result of `x[indices]`. It orders the axes as for an elementwise op, whose operands
// are each index and `x` with a stride of 0 along the indexed axes. The indices' own axes start at `place` in the
// result.
Indices takenStrides(const Call& call, AxisIndices indices, const Indices& sizes, int place) {
  const Operand x = call.tensor(0);
  indices.resize(x.rank());
  Indices whole;
  Operands given;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (indices[axis]) {
      given.push_back(*indices[axis]);
    } else {
      whole.push_back(x.strides()[axis]);
    }
  }
  const Indices shape = broadcastSizes(given);
  whole.insert(whole.begin() + place, shape.size(), 0);
  std::vector<Indices> operands = {whole};
  for (const Operand& index : given) {
    Indices& strides = operands.emplace_back(sizes.size(), 0);
    if (!index.isHost()) {
      std::copy_n(expanded(index, shape).strides().begin(), shape.size(), strides.begin() + place);
    }
  }
  // CUDA first makes indices contiguous if their strides differ.
  if (call.deviceOf(x).is_cuda() && !std::equal(operands.begin() + 2, operands.end(), operands.begin() + 1)) {
    operands.resize(2);
    std::copy_n(formatStrides(shape).begin(), shape.size(), operands[1].begin() + place);
  }
  return iteratorStrides(sizes, operands);
}

void indexOp(Call& call) {
  const Operand x = call.tensor(0);
  const AxisIndices indices = axisIndicesAt(call, 1);
  const Tensors lookups = integerIndices(indices);
  TensorView* value = take(x.value(), lookups);
  call.give(Operand::fresh(value, x.dtype(), takenStrides(call, indices, value->sizes(), takenAxesPlace(lookups))));
}

void oneHotOp(Call& call) {
  const Operand index = call.tensor(0);
  const int64_t classes = call.integer(1);
  TSFUSER_CHECK(index.dtype() == c10::kLong, "an index cannot have type {}", c10::toString(index.dtype()));
  if (classes < 1) {
    throw EndsGroup("the host must wait for the number of classes");
  }
  TensorView* each_class = iota({classes}, [](const Indices& at) { return at[0]; });
  call.giveContiguous(eq(unsqueeze(checkIndex(index.value(), classes), -1), each_class), c10::kLong);
}

bool mayKnowItsClasses(const ConstantArguments& arguments) {
  return arguments.at(1) == nullptr || arguments[1]->toInt() > 0;
}

}  // namespace

void addIndexingRows(OpRows& rows) {
  addScatterRows(rows);
  addSearchingRows(rows);
  addRow(rows, {"aten::one_hot", OpKind::Compute, oneHotOp, mayKnowItsClasses});
  const OpRows own = {
      {"aten::index_select", OpKind::Compute, indexSelectOp},
      {"aten::gather", OpKind::Compute, gatherOp},
      {"aten::take_along_dim", OpKind::Compute, takeAlongDimOp},
      {"aten::embedding", OpKind::Compute, embeddingOp},
      {"aten::index.Tensor", OpKind::Compute, indexOp},
      {"aten::index.Tensor_hacked_twin", OpKind::Compute, indexOp},
  };
  rows.insert(rows.end(), own.begin(), own.end());
}

}  // namespace tsfuser
