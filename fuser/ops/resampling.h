#pragma once

// Ops that read an image between its pixels, or with its pixels in another order. Axes are shorter than
// kLongestResampledAxis, so that a Float holds each position and the halves between them.

#include <optional>

#include "fuser/ops/term.h"

namespace tsfuser {

constexpr int64_t kLongestResampledAxis = int64_t{1} << 22;

// As the modes of torch.nn.functional.interpolate.
enum class Interpolation : uint8_t { Nearest, NearestExact, Linear, Cubic };

struct Resizing {
  Interpolation mode = Interpolation::Nearest;
  bool aligns_corners = false;
  Index length;
  // If there is one, it spaces the samples in place of the ratio of the lengths.
  std::optional<double> factor;
};

// Whether resizing an axis of `size` takes every element equally often. It is then a view, whose gradient is a sum.
// Otherwise it gathers, and its gradient is a scatter.
bool onlyRepeats(const Index& size, const Resizing& resizing);
// `x` with another length along one axis.
TensorView* resize(TensorView* x, int axis, const Resizing& resizing);

// What a sample outside the image sees, in the order of grid_sample's `padding_mode`.
enum class Outside : uint8_t { Zeros, Border, Reflection };

struct GridSampling {
  bool is_nearest = false;  // or else linear
  Outside outside = Outside::Zeros;
  bool aligns_corners = false;
};

// As torch.nn.functional.grid_sample. A place that is not finite counts as outside.
TensorView* sampleGrid(TensorView* image, TensorView* grid, const GridSampling& sampling);

// As torch.pixel_shuffle and torch.pixel_unshuffle.
TensorView* channelsToPixels(TensorView* x, int64_t factor);
TensorView* pixelsToChannels(TensorView* x, int64_t factor);

}  // namespace tsfuser
