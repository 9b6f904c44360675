#include <ATen/Context.h>

#include <algorithm>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/library.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/storage.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/indexing_rows.h"

namespace tsfuser {
namespace {

constexpr int64_t kSmallTarget = 1 << 16;

// Nullopt for an axis that is taken whole.
using AxisIndices = std::vector<std::optional<Operand>>;

bool isIndexType(c10::ScalarType dtype) {
  return dtype == c10::kLong || dtype == c10::kInt;
}

Operand indexAt(const Call& call, size_t k) {
  Operand index = call.tensor(k);
  TSFUSER_CHECK(isIndexType(index.dtype()), "an index cannot have type {}", c10::toString(index.dtype()));
  return index;
}

// The index of index_select and index_add, with rank 1.
TensorView* vectorAt(const Call& call, size_t k) {
  const Operand index = indexAt(call, k);
  TSFUSER_CHECK(index.rank() <= 1, "the index must be a vector");
  return reshape(index.value(), {index.numel()});
}

int indexedAxis(const Call& call, const Operand& x) {
  TSFUSER_SUPPORT(x.rank() > 0, "a tensor of rank 0 is indexed");
  return wrapAxis(call.integer(1), x.rank());
}

void checkSeparate(const Call& call, const Operand& other) {
  TSFUSER_SUPPORT(!call.isInPlace() || other.storage() != call.tensor(0).storage(),
                  "an argument shares memory with the tensor that is written");
}

void checkUpdates(const Call& call, const Operand& x, const Operand& values) {
  TSFUSER_CHECK(values.dtype() == x.dtype(), "values of type {} cannot go into {}", c10::toString(values.dtype()),
                c10::toString(x.dtype()));
  checkSeparate(call, values);
  // A fused scatter rewrites all of its target, where eager touches only what it adds to.
  const bool writes_argument = call.isInPlace() && x.storage()->argument().has_value();
  TSFUSER_SUPPORT(!writes_argument || holds(x.numel() <= maxOf(values.numel(), kSmallTarget)),
                  "few values are added to a large argument");
}

// Eager stores only the values, and in deterministic mode leaves the last of those that meet.
void checkAssignment(const Call& call, const Operand& x, bool may_differ) {
  if (call.isInPlace() && x.storage()->argument() && !holds(x.numel() <= kSmallTarget)) {
    throw EndsGroup("it assigns to a part of a large argument");
  }
  if (may_differ && at::globalContext().deterministicAlgorithms()) {
    throw EndsGroup("values that meet must be stored in order");
  }
}

// Values are only moved, so 16-bit ones need no wider buffer.
TensorView* narrow(TensorView* value, const Operand& like) {
  return asStored(value, toDataType(like.dtype()));
}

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

void indexAddOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand source = call.tensor(3);
  const int axis = indexedAxis(call, x);
  TensorView* index = vectorAt(call, 2);
  checkUpdates(call, x, source);
  checkSeparate(call, call.tensor(2));
  Indices sizes = x.sizes();
  sizes[axis] = index->sizes()[0];
  TSFUSER_SUPPORT(sameSizes(source.sizes(), sizes), "the source does not have the shape of the indexed rows");
  const Operand alpha = call.operand(4);
  TensorView* values = source.value();
  if (!alpha.literal() || alpha.literal()->toDouble() != 1) {
    values = mul(values, alpha.checkedAs(x.dtype()));
  }
  call.giveContiguous(indexAdd(x.value(), axis, index, values), x.dtype());
}

// The part of a scatter's source that its index covers.
Operand scatteredSource(const Call& call) {
  const Operand index = call.tensor(2);
  Operand source = call.tensor(3);
  checkUpdates(call, call.tensor(0), source);
  checkSeparate(call, index);
  TSFUSER_SUPPORT(source.rank() == index.rank(), "the index and the source differ in rank");
  for (int k = 0; k < index.rank(); ++k) {
    if (!holds(equal(index.sizes()[k], source.sizes()[k]))) {
      TSFUSER_CHECK(holds(index.sizes()[k] < source.sizes()[k]), "axis {} of the index is longer than the source's", k);
      source = narrowed(source, k, 0, index.sizes()[k]);
    }
  }
  return source;
}

void scatterAddOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand index = indexAt(call, 2);
  const int axis = indexedAxis(call, x);
  call.giveContiguous(scatterAdd(x.value(), axis, index.value(), scatteredSource(call).value()), x.dtype());
}

void scatterOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand index = indexAt(call, 2);
  const int axis = indexedAxis(call, x);
  const bool has_source = call.argument(3).isTensor();
  TSFUSER_SUPPORT(index.rank() == x.rank(), "the index and the tensor differ in rank");
  checkAssignment(call, x, has_source && index.size(axis) != 1);
  checkSeparate(call, index);
  TensorView* values = has_source ? scatteredSource(call).value() : call.operand(3).checkedAs(x.dtype());
  call.giveContiguous(scatter(narrow(x.value(), x), axis, index.value(), narrow(values, x)), x.dtype());
}

void scatterReduceOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand index = indexAt(call, 2);
  const int axis = indexedAxis(call, x);
  checkAssignment(call, x, /*may_differ=*/false);
  const Operand source = scatteredSource(call);
  const std::string reduction = call.text(4);
  const bool includes_base = call.flag(5);
  TSFUSER_SUPPORT(x.dtype() != c10::kBool, "it reduces bools");
  TensorView* base = x.value();
  base = includes_base ? base : scatter(base, axis, index.value(), convert(0, base->dtype()));
  Term result = scatterAdd(base, axis, index.value(), source.value());  // it checks the sizes for the library too
  if (reduction == "mean") {
    TensorView* one = convert(1, result.dtype());
    const Term count =
        scatterAdd(expand(convert(includes_base ? 1 : 0, one->dtype()), x.sizes()), axis, index.value(), one);
    const Term divisor = where(eq(count, 0), 1, count);
    result = c10::isFloatingType(x.dtype()) ? result / divisor : floorDiv(result, divisor);
  } else if (reduction != "sum") {
    TSFUSER_SUPPORT(reduction == "amax" || reduction == "amin" || reduction == "prod", "it reduces by {}", reduction);
    result = index.isEmpty() ? x.value()
                             : scatterByLibrary(call, narrow(x.value(), x), axis, index.value(),
                                                narrow(source.value(), x), reduction, includes_base);
  }
  call.giveContiguous(result, x.dtype());
}

AxisIndices axisIndicesAt(const Call& call, size_t k) {
  AxisIndices indices;
  for (const SymbolicValue& element : call.argument(k).elements()) {
    indices.push_back(element.isNone() ? std::nullopt : std::optional(element.operand()));
  }
  TSFUSER_CHECK(indices.size() <= call.tensor(0).sizes().size(), "there are more indices than axes");
  TSFUSER_SUPPORT(std::any_of(indices.begin(), indices.end(), [](const auto& index) { return index.has_value(); }),
                  "there is no index");
  return indices;
}

Tensors integerIndices(const AxisIndices& indices) {
  Tensors values;
  for (const std::optional<Operand>& index : indices) {
    if (index && (index->dtype() == c10::kBool || index->dtype() == c10::kByte)) {
      throw EndsGroup(kWaitsForMask);
    }
    TSFUSER_SUPPORT(!index || isIndexType(index->dtype()), "an index is neither a mask nor int32 nor int64");
    values.push_back(index ? index->value() : nullptr);
  }
  return values;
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

// x[mask] = values, where `mask` starts at `axis` and the values are the same for every element that it picks.
TensorView* putMasked(const Operand& x, int axis, const Operand& mask, const Operand& values, bool accumulates) {
  const int end = axis + mask.rank();
  TSFUSER_SUPPORT(mask.rank() > 0, "the mask has rank 0");
  TSFUSER_CHECK(end <= x.rank() && sameSizes(mask.sizes(), {x.sizes().begin() + axis, x.sizes().begin() + end}),
                "the mask does not have the shape of the axes that it indexes");
  Indices rest(x.sizes().begin() + end, x.sizes().end());
  rest.insert(rest.begin(), 1);
  if (values.sizes().size() > rest.size() || (values.sizes().size() == rest.size() && values.sizes()[0] != 1)) {
    throw EndsGroup(kWaitsForMask);  // each element that the mask picks gets a value of its own
  }
  TSFUSER_SUPPORT(values.dtype() == x.dtype(), "the values have another type");
  TSFUSER_CHECK(sameSizes(broadcastSizes(rest, values.sizes()), rest), "the values do not fit");
  Indices spread = mask.sizes();
  spread.resize(x.rank() - axis, 1);
  const Term old = x.value();
  return where(reshape(mask.value(), spread), accumulates ? add(old, values.value()) : Term(values.value()), old);
}

void indexPutOp(Call& call) {
  const Operand x = call.tensor(0);
  const AxisIndices indices = axisIndicesAt(call, 1);
  const Operand values = call.operand(2);
  const bool accumulates = call.flag(3);
  std::vector<int> given;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis]) {
      checkSeparate(call, *indices[axis]);
      given.push_back(static_cast<int>(axis));
    }
  }
  if (const Operand& mask = *indices[given[0]]; given.size() == 1 && mask.dtype() == c10::kBool) {
    checkSeparate(call, values);
    TSFUSER_CHECK(static_cast<int>(indices.size()) + mask.rank() - 1 <= x.rank(), "there are more indices than axes");
    call.giveLike(putMasked(x, given[0], mask, values, accumulates), x.dtype(), x);
    return;
  }
  const Tensors lookups = integerIndices(indices);
  if (!accumulates) {
    checkAssignment(call, x, values.numel() != 1);
  }
  checkUpdates(call, x, values);
  call.giveLike(accumulates ? putAdd(x.value(), lookups, values.value())
                            : put(narrow(x.value(), x), lookups, narrow(values.value(), x)),
                x.dtype(), x);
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
  addSearchingRows(rows);
  addRow(rows, {"aten::one_hot", OpKind::Compute, oneHotOp, mayKnowItsClasses});
  const OpRows own = {
      {"aten::index_select", OpKind::Compute, indexSelectOp},
      {"aten::gather", OpKind::Compute, gatherOp},
      {"aten::take_along_dim", OpKind::Compute, takeAlongDimOp},
      {"aten::embedding", OpKind::Compute, embeddingOp},
      {"aten::index.Tensor", OpKind::Compute, indexOp},
      {"aten::index.Tensor_hacked_twin", OpKind::Compute, indexOp},
      {"aten::index_add", OpKind::Compute, indexAddOp},
      {"aten::scatter.src", OpKind::Compute, scatterOp},
      {"aten::scatter.value", OpKind::Compute, scatterOp},
      {"aten::scatter_reduce.two", OpKind::Compute, scatterReduceOp},
      {"aten::index_put.hacked_twin", OpKind::Compute, indexPutOp},
  };
  rows.insert(rows.end(), own.begin(), own.end());
  addRow(rows, {"aten::scatter_add", OpKind::Compute, scatterAddOp}).with(&OpRow::autocast_type, AutocastType::Widest);
  addRow(rows, {"aten::index_put", OpKind::Compute, indexPutOp}).with(&OpRow::autocast_type, AutocastType::Widest);
}

}  // namespace tsfuser
