// Ops that PyTorch runs with kernels of its own, as library steps of a group. A row says how the sizes of the results
// follow from those of the operands. The matmul family is in product_rows.cpp and einsum_rows.cpp.

#include <ATen/core/function_schema.h>

#include <algorithm>

#include "fuser/ops/reductions.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/attention_mask.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

// The element of a list argument for one spatial axis. A list of one serves every axis.
int64_t perAxis(const Call& call, const char* name, size_t axis) {
  const std::vector<int64_t> values = call.integers(findArgument(call, name).value());
  return values.at(values.size() == 1 ? 0 : axis);
}

// How far the length along one spatial axis of a convolution's result is from `present`, its length at the call at
// hand, given the length of the input.
Index convolvedLength(const Call& call, bool is_transposed, size_t axis, const Index& input, int64_t present) {
  const int64_t stride = perAxis(call, "stride", axis);
  if (is_transposed || stride == 1) {
    return present + (input - input.hint()) * stride;
  }
  const size_t padding = findArgument(call, "padding").value();
  const int64_t border = call.pinned(padding).isString() ? 0 : perAxis(call, "padding", axis);
  const Index window = (call.tensor(1).size(static_cast<int64_t>(axis) + 2) - 1) * perAxis(call, "dilation", axis) + 1;
  return (input + 2 * border - window) / stride + 1;
}

void buildConvolution(Call& call) {
  const Indices input = call.tensor(0).sizes();
  const Indices weight = call.tensor(1).sizes();
  const bool is_transposed = isTransposedConvolution(call);
  std::for_each(weight.begin(), weight.end(), specialize);
  const auto result_sizes = [&](c10::IntArrayRef present) {
    Indices sizes = input;
    const size_t first_spatial = input.size() + 2 - weight.size();
    specialize(input[first_spatial - 1]);
    sizes[first_spatial - 1] = present[first_spatial - 1];
    for (size_t k = first_spatial; k < input.size(); ++k) {
      sizes[k] = input[k].isConstant() ? present[k]
                                       : convolvedLength(call, is_transposed, k - first_spatial, input[k], present[k]);
      TSFUSER_CHECK(holds(sizes[k] > 0), "the input is smaller than the window");
    }
    return sizes;
  };
  giveAtenCall(call, result_sizes, differentiableConvolution);
}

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
    giveAtenCall(call, [&](c10::IntArrayRef) { return sizes; });
  }
}

bool hasNoDropout(const ConstantArguments& arguments) {
  constexpr size_t kDropout = 4;
  return arguments.at(kDropout) == nullptr || arguments[kDropout]->toDouble() == 0;
}

// Each result has the sizes of the first operand.
void buildSameSizes(Call& call) {
  giveAtenCall(call, [&](c10::IntArrayRef) { return call.tensor(0).sizes(); });
}

// An op that works on each member of a batch, along the first axis, and otherwise only at constant sizes. Once those
// change, it is left to PyTorch, so that a new size does not compile the whole group again.
void buildOverBatch(Call& call, const MakeDifferentiable& differentiable) {
  const Operand first = call.tensor(0);
  const bool has_batch = first.rank() > 3;
  for (size_t k = 0; k < call.size(); ++k) {
    if (call.argument(k).isTensor() && !call.isNone(k)) {
      const Indices sizes = call.tensor(k).sizes();
      if (!std::all_of(sizes.begin() + (has_batch && !sizes.empty() ? 1 : 0), sizes.end(),
                       std::mem_fn(&Index::isConstant))) {
        throw EndsGroup(fmt::format("the sizes of argument {} of {} may change", k, call.op().entry.name));
      }
    }
  }
  const auto result_sizes = [&](c10::IntArrayRef present) {
    Indices sizes(present.begin(), present.end());
    sizes.at(0) = has_batch ? first.size(0) : sizes[0];
    return sizes;
  };
  giveAtenCall(call, result_sizes, differentiable);
}

// Pooling a whole image to one pixel is a mean, as it is in eager.
void buildAdaptiveAverage(Call& call) {
  const Operand x = call.tensor(0);
  if (call.indices(1) != Indices{1, 1} || x.isEmpty() || !c10::isFloatingType(x.dtype()) || x.rank() < 3 ||
      x.rank() > 4) {
    return buildOverBatch(call, linearWith("aten::_adaptive_avg_pool2d_backward"));
  }
  call.giveContiguous(mean(x.value(), {-2, -1}, /*keep=*/true), x.dtype(), suggestedFormat(x));
}

// Pooling by a window along the last two axes. Their lengths may change.
void buildPooling(Call& call, const MakeDifferentiable& differentiable) {
  const Indices input = call.tensor(0).sizes();
  const bool has_stride = !call.integers(findArgument(call, "stride").value()).empty();
  if (call.flag(findArgument(call, "ceil_mode").value()) || input.size() < 3) {
    return buildOverBatch(call, differentiable);
  }
  const auto result_sizes = [&](c10::IntArrayRef) {
    Indices sizes = input;
    for (size_t axis = 0; axis < 2; ++axis) {
      const int64_t dilation = findArgument(call, "dilation") ? perAxis(call, "dilation", axis) : 1;
      const int64_t window = (perAxis(call, "kernel_size", axis) - 1) * dilation + 1;
      Index& size = sizes[sizes.size() - 2 + axis];
      size = (size + 2 * perAxis(call, "padding", axis) - window) /
                 perAxis(call, has_stride ? "stride" : "kernel_size", axis) +
             1;
      TSFUSER_CHECK(holds(size > 0), "the input is smaller than the window");
    }
    return sizes;
  };
  giveAtenCall(call, result_sizes, differentiable);
}

Build withGradient(void (*build)(Call&, const MakeDifferentiable&), const MakeDifferentiable& differentiable) {
  return [=](Call& call) { build(call, differentiable); };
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
  const auto addConvolutions = [&](Schemas schemas, size_t axes) {
    return add(schemas, buildConvolution)
        .with(&OpRow::convolved_axes, axes)
        .with(&OpRow::autocast_type, AutocastType::Lower);
  };
  const size_t first_product = rows.size();
  addProductRows(rows);
  addEinsumRows(rows);
  add({"aten::scaled_dot_product_attention"}, buildAttention)
      .with(&OpRow::accepts, hasNoDropout)
      .with(&OpRow::autocast_type, AutocastType::Lower);
  addConvolutions({"aten::conv1d", "aten::conv_transpose1d"}, 1);
  addConvolutions({"aten::conv2d", "aten::conv_transpose2d.input"}, 2);
  addConvolutions({"aten::conv3d", "aten::conv_transpose3d.input"}, 3);
  addConvolutions({"aten::conv1d.padding"}, 1).with(&OpRow::autocast_as, "aten::conv1d");
  addConvolutions({"aten::conv2d.padding"}, 2).with(&OpRow::autocast_as, "aten::conv2d");
  addConvolutions({"aten::conv3d.padding"}, 3).with(&OpRow::autocast_as, "aten::conv3d");
  addConvolutions({"aten::convolution", "aten::_convolution", "aten::_convolution.deprecated"}, 0);
  addConvolutions({"aten::_convolution_mode"}, 0).with(&OpRow::autocast_as, "aten::convolution");
  // A row without a function joins no group. It tells the graph pass that the results share memory with nothing.
  add({"aten::mm.dtype", "aten::bmm.dtype", "aten::addmm.dtype"}, nullptr);
  NewRows(rows, first_product).with(&OpRow::saves_operands, true);

  add({"aten::max_pool2d", "aten::max_pool2d_with_indices"},
      withGradient(buildPooling,
                   maximumWith("aten::max_pool2d_with_indices", "aten::max_pool2d_with_indices_backward")));
  add({"aten::avg_pool2d"}, withGradient(buildPooling, linearWith("aten::avg_pool2d_backward")));
  add({"aten::adaptive_max_pool2d"},
      withGradient(buildOverBatch, maximumWith(nullptr, "aten::adaptive_max_pool2d_backward")));
  add({"aten::adaptive_avg_pool2d", "aten::_adaptive_avg_pool2d"}, buildAdaptiveAverage);
  add({"aten::reflection_pad2d"}, withGradient(buildOverBatch, linearWith("aten::reflection_pad2d_backward")));
  add({"aten::replication_pad2d"}, withGradient(buildOverBatch, linearWith("aten::replication_pad2d_backward")));
  const Build without_gradient = withGradient(buildOverBatch, nullptr);
  add({"aten::upsample_nearest2d", "aten::upsample_nearest2d.vec", "aten::upsample_bilinear2d",
       "aten::upsample_bilinear2d.vec", "aten::upsample_bicubic2d", "aten::upsample_bicubic2d.vec",
       "aten::pixel_shuffle", "aten::pixel_unshuffle", "aten::im2col"},
      without_gradient);
  add({"aten::grid_sampler"}, without_gradient).with(&OpRow::autocast_type, AutocastType::Widest);
  add({"aten::cumsum", "aten::cumprod", "aten::logcumsumexp"}, buildSameSizes);

  add({"aten::batch_norm_update_stats", "aten::batch_norm_gather_stats", "aten::batch_norm_gather_stats_with_counts"},
      nullptr)
      .with(&OpRow::updates_statistics, true);
}

}  // namespace tsfuser
