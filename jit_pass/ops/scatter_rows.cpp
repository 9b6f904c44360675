#include <ATen/Context.h>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/library.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/storage.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/index_arguments.h"
#include "jit_pass/ops/indexing_rows.h"

namespace tsfuser {
namespace {

constexpr int64_t kSmallTarget = 1 << 16;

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

}  // namespace

void addScatterRows(OpRows& rows) {
  const OpRows own = {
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
