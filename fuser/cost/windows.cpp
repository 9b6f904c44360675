#include "fuser/cost/windows.h"

#include "fuser/cost/cost_model.h"

namespace tsfuser::cost {
namespace {

// A library convolves as a matrix product whose tiles have this many output channels, however few there are. Where it
// has a direct kernel instead, as for depthwise convolutions, that makes the same loads as a stencil.
constexpr double kTileChannels = 32;

// Whether one thread can take all the channels. It then does the work that they share only once.
bool isFew(const Index& channels) {
  return channels.isConstant() && channels.constant() <= kLongestUnrolledReduction;
}

}  // namespace

bool isWorthAStencil(const ConvolutionSizes& sizes) {
  // Neighbouring threads must take neighbouring channels of both the image and the result.
  const bool is_depthwise = sizes.inputs == 1 && sizes.outputs == 1;
  if (sizes.has_channels_innermost && !is_depthwise && !isFew(sizes.groups * sizes.outputs)) {
    return false;
  }
  return sizes.inputs * sizes.taps <= kMostWindowTerms &&
         static_cast<double>(sizes.outputs) * kTermInstructions <= kTileChannels;
}

// The scatters go into row-major buffers, so their atomics would not coalesce along the channels.
bool isWorthScattering(const Index& channels, bool has_channels_innermost) {
  return !has_channels_innermost || isFew(channels);
}

// A library's thread finds its place once, and then walks over the channels.
bool isWorthGathering(const Index& channels) {
  return isFew(channels);
}

}  // namespace tsfuser::cost
