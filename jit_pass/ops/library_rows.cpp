// Ops that PyTorch runs with kernels of its own, as library steps of a group. A row says how the sizes of the results
// follow from those of the operands. Products and the ops on images have files of their own.

#include <ATen/core/function_schema.h>

#include <utility>

#include "fuser/cost/cost_model.h"
#include "fuser/cost/scans.h"
#include "fuser/ops/scans.h"
#include "jit_pass/ops/attention_mask.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/image_ops.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

// The result has a value vector for each query.
void buildAttention(Call& call) {
  TSFUSER_SUPPORT(call.pinned(findArgument(call, "dropout_p").value()).toDouble() == 0, "it draws random numbers");
  Indices sizes = call.tensor(0).sizes();
  const Operand values = call.tensor(2);
  TSFUSER_CHECK(sizes.size() >= 2 && values.rank() >= 2, "attention takes matrices");
  // With grouped queries, the heads of the keys and values must divide those of the queries.
  if (const std::optional<size_t> grouped = findArgument(call, "enable_gqa"); grouped && call.flag(*grouped)) {
    for (const Operand& operand : {call.tensor(0), call.tensor(1), values}) {
      TSFUSER_CHECK(operand.rank() >= 3, "grouped queries need an axis of heads");
      specialize(operand.size(-3));
    }
  }
  if (call.tracksGradientsOf({call.tensor(0).value(), call.tensor(1).value(), values.value()})) {
    return giveDifferentiableAttention(call);
  }
  sizes.back() = values.size(-1);
  if (!giveAttentionWithPreparedMask(call, sizes)) {
    giveAtenCall(
        call, [&](c10::IntArrayRef) { return sizes; }, nullptr, OperandLayouts::Pitched);
  }
}

bool hasNoDropout(const ConstantArguments& arguments) {
  constexpr size_t kDropout = 4;
  return arguments.at(kDropout) == nullptr || arguments[kDropout]->toDouble() == 0;
}

// A scan is written out where a reduction along its axis would be.
TensorView* scan(ScanKind kind, TensorView* x, int axis) {
  Indices rows = x->sizes();
  const Index length = std::exchange(rows[axis], 1);
  if (length.isConstant() && length.constant() <= cost::kLongestUnrolledReduction) {
    return shortScan(kind, x, axis);
  }
  return longScan(kind, x, axis, cost::isWorthGeneratingScan(product(rows), length));
}

Build scanBy(ScanKind kind, Types types) {
  return [=](Call& call) {
    const Operand x = call.tensor(0);
    const int axis = call.axis(1, x.rank());
    if (x.rank() == 0 || x.isEmpty()) {
      return giveAtenCall(call, [&](c10::IntArrayRef) { return x.sizes(); });
    }
    const c10::ScalarType own = c10::isFloatingType(x.dtype()) ? x.dtype() : c10::kLong;
    const c10::ScalarType dtype = admit(findArgument(call, "dtype") ? call.dtypeOr(2, own) : own, types);
    call.giveContiguous(scan(kind, x.as(dtype), axis), dtype);
  };
}

Build overBatch(const MakeDifferentiable& differentiable) {
  return [=](Call& call) { giveStepOverBatch(call, differentiable); };
}

}  // namespace

void addLibraryRows(OpRows& rows) {
  const auto add = [&](Schemas schemas, const Build& build) {
    const size_t first = rows.size();
    for (const char* schema : schemas) {
      rows.push_back({schema, OpKind::Library, build});
    }
    return NewRows(rows, first);
  };
  const size_t first_product = rows.size();
  addProductRows(rows);
  addEinsumRows(rows);
  add({"aten::scaled_dot_product_attention"}, buildAttention)
      .with(&OpRow::accepts, hasNoDropout)
      .with(&OpRow::autocast_type, AutocastType::Lower);
  addConvolutionRows(rows);
  addTransformerRows(rows);
  addRecurrentRows(rows);
  // A row without a function joins no group. It tells the graph pass that the results share memory with nothing.
  add({"aten::mm.dtype", "aten::bmm.dtype", "aten::addmm.dtype"}, nullptr);
  NewRows(rows, first_product).with(&OpRow::saves_operands, true);

  addPoolingRows(rows);
  addResamplingRows(rows);
  add({"aten::reflection_pad2d"}, overBatch(linearWith("aten::reflection_pad2d_backward")));
  add({"aten::replication_pad2d"}, overBatch(linearWith("aten::replication_pad2d_backward")));
  add({"aten::im2col"}, overBatch(nullptr));
  add({"aten::cumsum"}, scanBy(ScanKind::Sum, Types::Numeric));
  add({"aten::cumprod"}, scanBy(ScanKind::Product, Types::Numeric));
  add({"aten::logcumsumexp"}, scanBy(ScanKind::LogSumExp, Types::Floating));

  add({"aten::batch_norm_update_stats", "aten::batch_norm_gather_stats", "aten::batch_norm_gather_stats_with_counts"},
      nullptr)
      .with(&OpRow::updates_statistics, true);
}

}  // namespace tsfuser
