#pragma once

// Whether an op that works by windows becomes generated code or a library step. Only constants enter these rules, so
// their answers need no guards.

#include "fuser/index/index.h"

namespace tsfuser::cost {

// A window is written out element by element, and all its loads are issued first. With more than 7 x 7 of them they
// crowd the registers, and a library's loop is no slower.
constexpr int64_t kMostWindowTerms = 49;
// The work before and after a window of at most 3 x 3 usually shares its kernel.
constexpr int64_t kMostNarrowTaps = 9;

struct ConvolutionSizes {
  int64_t groups = 1;
  int64_t inputs = 1;   // the channels of each group
  int64_t outputs = 1;  // likewise
  int64_t taps = 1;     // the elements of the window
  bool has_channels_innermost = false;
};

// Whether a sum of shifted reads beats a library step, for a convolution whose weight needs no gradient.
bool isWorthAStencil(const ConvolutionSizes& sizes);

// Whether generated code beats PyTorch for an interpolation whose gradient is a scatter.
bool isWorthScattering(const Index& channels, bool has_channels_innermost);

// Whether gathers beat a library step, for sampling this many channels at each point of a grid.
bool isWorthGathering(const Index& channels);

}  // namespace tsfuser::cost
