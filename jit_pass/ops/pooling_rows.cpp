// Pooling. A small window is generated code, and a large one is a library step.

#include "fuser/cost/windows.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/windows.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/image_ops.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

enum class Pooled : uint8_t { Max, Mean };

struct Pooling {
  Pooled by;
  size_t axes;
  MakeDifferentiable differentiable;  // for the library step
};

// The lengths of the axes that are pooled.
Indices pooledSizes(const Call& call, const Pooling& pooling) {
  const Indices sizes = call.tensor(0).sizes();
  TSFUSER_CHECK(sizes.size() == pooling.axes + 1 || sizes.size() == pooling.axes + 2, "the input has rank {}",
                sizes.size());
  return {sizes.end() - static_cast<std::ptrdiff_t>(pooling.axes), sizes.end()};
}

Window slidingWindow(const Call& call, const Pooling& pooling, size_t axis, const Index& size) {
  constexpr int64_t kLargestArgument = int64_t{1} << 30;
  const auto read = [&](const char* name, int64_t least) {
    const int64_t value = perAxis(call, name, axis, pooling.axes);
    TSFUSER_CHECK(value >= least, "{} cannot be {}", name, value);
    TSFUSER_SUPPORT(value <= kLargestArgument, "{} is {}", name, value);
    return value;
  };
  Window window;
  window.taps = read("kernel_size", 1);
  window.stride = call.integers(findArgument(call, "stride").value()).empty() ? window.taps : read("stride", 1);
  window.dilation = pooling.by == Pooled::Max ? read("dilation", 1) : 1;
  window.padding = read("padding", 0);
  const bool rounds_up = call.flag(findArgument(call, "ceil_mode").value());
  window.overhang = window.padding + (rounds_up ? window.stride - 1 : 0);
  const int64_t span = (window.taps - 1) * window.dilation + 1;
  window.places = (size + window.padding + window.overhang - span) / window.stride + 1;
  if (rounds_up) {  // no window starts past the axis
    window.places = minOf(window.places, ceilDiv(size + window.padding, window.stride));
  }
  TSFUSER_CHECK(holds(window.places > 0), "the input is smaller than the window");
  TSFUSER_CHECK(pooling.by == Pooled::Max || pooling.axes < 3 || holds(size >= window.taps),
                "the volume is smaller than the window");
  window.places = settleSize(window.places);
  return window;
}

void giveMeans(const Call& call, const EagerResults& eager, const Windows& windows) {
  TensorView* x = call.tensor(0).as(eager.dtype());
  const std::optional<size_t> divisor = findArgument(call, "divisor_override");
  const std::optional<size_t> counts_padding = findArgument(call, "count_include_pad");
  const Term count = divisor && !call.isNone(*divisor)
                         ? Term(call.integer(*divisor))
                         : windowSize(x, windows, counts_padding && call.flag(*counts_padding));
  eager.give(windowSum(x, windows) / count);
}

void giveMaxima(const Call& call, const EagerResults& eager, const Windows& windows) {
  const Operand x = call.tensor(0);
  const bool gives_positions = call.op().schema->returns().size() > 1;
  if (!gives_positions && !call.tracksGradientsOf({x.value()})) {
    return eager.give(windowMax(x.as(eager.dtype()), windows));
  }
  // Elements that are equal once they are rounded must tie, as they do in eager.
  const WindowChoice choice = chooseWindowMax(x.roundedAs(eager.dtype()), windows);
  eager.give(choice.value);
  if (gives_positions) {
    eager.give(choice.position);
  }
}

// Returns whether the windows are small enough.
bool giveGenerated(Call& call, const Pooling& pooling, const Windows& windows) {
  if (!hasFloatImages(call) || tapCount(windows) > cost::kMostWindowTerms) {
    return false;
  }
  (pooling.by == Pooled::Max ? giveMaxima : giveMeans)(call, EagerResults(call), windows);
  return true;
}

void buildSliding(Call& call, const Pooling& pooling) {
  Indices sizes = call.tensor(0).sizes();
  Windows windows;
  bool may_miss_input = false;  // a dilated window can step over all of a short axis
  for (const Index& size : pooledSizes(call, pooling)) {
    const Window window = slidingWindow(call, pooling, windows.size(), size);
    may_miss_input = may_miss_input || (window.padding > 0 && !holds(size >= window.dilation));
    sizes[sizes.size() - pooling.axes + windows.size()] = window.places;
    windows.push_back(window);
  }
  if (may_miss_input || !giveGenerated(call, pooling, windows)) {
    giveAtenCall(
        call, [&](c10::IntArrayRef) { return sizes; }, pooling.differentiable);
  }
}

void buildAdaptive(Call& call, const Pooling& pooling) {
  const Indices sizes = pooledSizes(call, pooling);
  const Indices counts = call.indices(1);
  TSFUSER_CHECK(counts.size() == sizes.size(), "the output size has the wrong length");
  if (pooling.by == Pooled::Mean && hasFloatImages(call) && counts == Indices(counts.size(), 1)) {
    const EagerResults eager(call);
    const Term x = call.tensor(0).as(eager.dtype());
    return eager.give(mean(x, axesFrom(x, x->rank() - static_cast<int>(pooling.axes)), /*keep=*/true));
  }
  // The length of a window is a constant of the code, so only constant sizes will do.
  Windows windows;
  for (size_t k = 0; k < sizes.size() && sizes[k].isConstant(); ++k) {
    if (const int64_t count = specialize(counts[k]); count > 0 && count <= sizes[k].constant()) {
      windows.push_back(adaptiveWindow(sizes[k].constant(), count));
    }
  }
  if (windows.size() < sizes.size() || !giveGenerated(call, pooling, windows)) {
    giveStepOverBatch(call, pooling.differentiable);
  }
}

}  // namespace

void addPoolingRows(OpRows& rows) {
  const auto add = [&](Schemas schemas, void (*build)(Call&, const Pooling&), const Pooling& pooling) {
    for (const char* schema : schemas) {
      rows.push_back({schema, OpKind::Library, [=](Call& call) { build(call, pooling); }});
    }
  };
  add({"aten::max_pool1d", "aten::max_pool1d_with_indices"}, buildSliding, {Pooled::Max, 1, nullptr});
  add({"aten::max_pool2d", "aten::max_pool2d_with_indices"}, buildSliding,
      {Pooled::Max, 2, maximumWith("aten::max_pool2d_with_indices", "aten::max_pool2d_with_indices_backward")});
  add({"aten::max_pool3d", "aten::max_pool3d_with_indices"}, buildSliding, {Pooled::Max, 3, nullptr});
  add({"aten::avg_pool1d"}, buildSliding, {Pooled::Mean, 1, nullptr});
  add({"aten::avg_pool2d"}, buildSliding, {Pooled::Mean, 2, linearWith("aten::avg_pool2d_backward")});
  add({"aten::avg_pool3d"}, buildSliding, {Pooled::Mean, 3, nullptr});
  add({"aten::adaptive_max_pool1d"}, buildAdaptive, {Pooled::Max, 1, nullptr});
  add({"aten::adaptive_max_pool2d"}, buildAdaptive,
      {Pooled::Max, 2, maximumWith(nullptr, "aten::adaptive_max_pool2d_backward")});
  add({"aten::adaptive_max_pool3d"}, buildAdaptive, {Pooled::Max, 3, nullptr});
  add({"aten::adaptive_avg_pool1d"}, buildAdaptive, {Pooled::Mean, 1, nullptr});
  add({"aten::adaptive_avg_pool2d", "aten::_adaptive_avg_pool2d"}, buildAdaptive,
      {Pooled::Mean, 2, linearWith("aten::_adaptive_avg_pool2d_backward")});
  add({"aten::adaptive_avg_pool3d", "aten::_adaptive_avg_pool3d"}, buildAdaptive, {Pooled::Mean, 3, nullptr});
}

}  // namespace tsfuser
