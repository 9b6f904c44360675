// Convolutions. One with few terms is a stencil, and any other is a library step.

#include <algorithm>

#include "fuser/cost/windows.h"
#include "fuser/ops/windows.h"
#include "jit_pass/ops/channels_last.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/image_ops.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

// The window along one spatial axis of a convolution that is not transposed. Eager accepts the arguments.
Window windowAlong(const Call& call, size_t axis) {
  const Operand weight = call.tensor(1);
  const size_t axes = weight.rank() - 2;
  const int64_t from_end = static_cast<int64_t>(axis) - static_cast<int64_t>(axes);
  Window window;
  window.taps = specialize(weight.size(from_end));
  window.stride = perAxis(call, "stride", axis, axes);
  window.dilation = perAxis(call, "dilation", axis, axes);
  const int64_t reach = (window.taps - 1) * window.dilation;
  if (const c10::IValue padding = call.pinned(findArgument(call, "padding").value()); !padding.isString()) {
    window.padding = window.overhang = perAxis(call, "padding", axis, axes);
  } else if (padding.toStringRef() == "same") {
    window.padding = reach / 2;
    window.overhang = reach - window.padding;
  }
  window.places = (call.tensor(0).size(from_end) + window.padding + window.overhang - reach - 1) / window.stride + 1;
  return window;
}

// The gradient of a weight is a sum over the whole image for each term, which a library does better.
bool suitsStencil(const Call& call) {
  if (isTransposedConvolution(call) || !hasFloatImages(call)) {
    return false;
  }
  const Operand x = call.tensor(0);
  const Operand weight = call.tensor(1);
  const int64_t groups = call.integer(findArgument(call, "groups").value());
  if (weight.rank() < 3 || x.rank() < weight.rank() - 1 || groups < 1) {
    return false;
  }
  const int64_t outputs = weight.size(0).hint();
  const int64_t inputs = weight.size(1).hint();
  const int64_t channels = 1 - weight.rank();
  const bool has_channels_innermost = x.size(channels) != 1 && x.strides().end()[channels] == 1;
  const int64_t taps = weight.numel().hint() / outputs / inputs;
  return cost::isWorthAStencil({groups, inputs, outputs / groups, taps, has_channels_innermost}) &&
         !call.tracksGradientsOf({weight.value()});
}

// Gives what `convolve_by` makes of the windows, with the bias added.
void giveWithBias(Call& call, const std::function<TensorView*(const Windows&, c10::ScalarType)>& convolve_by) {
  const EagerResults eager(call);
  Windows windows;
  for (size_t axis = 0; axis + 2 < call.tensor(1).sizes().size(); ++axis) {
    Window& window = windows.emplace_back(windowAlong(call, axis));
    TSFUSER_CHECK(holds(window.places > 0), "the input is smaller than the window");
    window.places = settleSize(window.places);
  }
  Term result = convolve_by(windows, eager.dtype());
  if (const std::optional<Operand> bias = call.optionalTensor(2)) {
    Indices sizes(windows.size() + 1, 1);
    sizes[0] = call.tensor(1).size(0);
    result = result + reshape(bias->as(eager.dtype()), sizes);
  }
  eager.give(result);
}

void buildConvolution(Call& call) {
  const Indices input = call.tensor(0).sizes();
  const Indices weight = call.tensor(1).sizes();
  std::for_each(weight.begin(), weight.end(), specialize);
  if (suitsStencil(call)) {
    return giveWithBias(call, [&](const Windows& windows, c10::ScalarType dtype) {
      const int64_t groups = call.integer(findArgument(call, "groups").value());
      TensorView* sum = convolve(call.tensor(0).as(dtype), call.tensor(1).as(dtype), groups, windows);
      // A kernel may store the operand and the result of a wide stencil. Rounded as in eager, they take fewer bytes.
      return tapCount(windows) > cost::kMostNarrowTaps ? roundTo(sum, dtype) : sum;
    });
  }
  if (suitsChannelsLast(call)) {
    return giveWithBias(call, [&](const Windows& windows, c10::ScalarType dtype) {
      TSFUSER_SUPPORT(dtype == call.tensor(0).dtype() && dtype == call.tensor(1).dtype(), "it converts an operand");
      return convolveChannelsLast(call, windows);
    });
  }
  const auto result_sizes = [&](c10::IntArrayRef present) {
    Indices sizes = input;
    const size_t axes = weight.size() - 2;
    const size_t first = input.size() - axes;
    specialize(input[first - 1]);
    sizes[first - 1] = present[first - 1];
    for (size_t k = first; k < input.size(); ++k) {
      sizes[k] = isTransposedConvolution(call)
                     ? present[k] + (input[k] - input[k].hint()) * perAxis(call, "stride", k - first, axes)
                     : windowAlong(call, k - first).places;
      TSFUSER_CHECK(holds(sizes[k] > 0), "the input is smaller than the window");
    }
    return sizes;
  };
  giveAtenCall(call, result_sizes, differentiableConvolution);
}

}  // namespace

void addConvolutionRows(OpRows& rows) {
  const auto add = [&](Schemas schemas, size_t axes) {
    const size_t first = rows.size();
    for (const char* schema : schemas) {
      rows.push_back({schema, OpKind::Library, buildConvolution});
    }
    return NewRows(rows, first).with(&OpRow::convolved_axes, axes).with(&OpRow::autocast_type, AutocastType::Lower);
  };
  add({"aten::conv1d", "aten::conv_transpose1d"}, 1);
  add({"aten::conv2d", "aten::conv_transpose2d.input"}, 2);
  add({"aten::conv3d", "aten::conv_transpose3d.input"}, 3);
  add({"aten::conv1d.padding"}, 1).with(&OpRow::autocast_as, "aten::conv1d");
  add({"aten::conv2d.padding"}, 2).with(&OpRow::autocast_as, "aten::conv2d");
  add({"aten::conv3d.padding"}, 3).with(&OpRow::autocast_as, "aten::conv3d");
  add({"aten::convolution", "aten::_convolution", "aten::_convolution.deprecated"}, 0);
  add({"aten::_convolution_mode"}, 0).with(&OpRow::autocast_as, "aten::convolution");
}

}  // namespace tsfuser
