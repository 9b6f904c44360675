#pragma once

// Ops over windows that move along the last axes of a tensor. Each element of a window, a *tap*, is a read of its own.
// No tap takes an element twice, so the gradients are reads too, and need no atomics.

#include "fuser/ops/term.h"

namespace tsfuser {

// How a window moves along one axis.
struct Window {
  Index places;  // the length of the result
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;   // before the axis
  int64_t overhang = 0;  // how far past its end a window may reach
  // Whether the windows instead divide the axis evenly, each rounded outwards. `taps` is then the longest one's length.
  bool is_adaptive = false;
};

using Windows = std::vector<Window>;

// `count` windows that divide an axis of `size`, which is no shorter.
Window adaptiveWindow(int64_t size, int64_t count);
// The taps along all axes together, or the greatest int64_t if they are more.
int64_t tapCount(const Windows& windows);

// As torch.convolution, with zeros for padding. The channels are the axis before those of the windows.
Term convolve(TensorView* x, TensorView* weight, int64_t groups, const Windows& windows);

// The sum over each window.
Term windowSum(TensorView* x, const Windows& windows);
// How many elements each window has, with or without those of the padding. It broadcasts to the windows' places.
Term windowSize(TensorView* x, const Windows& windows, bool counts_padding);

// The greatest element of each window, which holds at least one. Use it only where no gradient is needed.
Term windowMax(TensorView* x, const Windows& windows);

struct WindowChoice {
  Term value;     // the chosen element, which alone gets the gradient
  Term position;  // row-major, among the axes of the windows
};
// The first greatest element of each window, or its last NaN.
WindowChoice chooseWindowMax(TensorView* x, const Windows& windows);

}  // namespace tsfuser
