#include "fuser/cost/windows.h"

#include "fuser/cost/cost_model.h"

namespace tsfuser::cost {
namespace {

// Each term of a stencil loads an element and a weight, and has a multiply-add.
constexpr double kTermInstructions = 2 * kLoadInstructions + 1;
// A library convolves as a matrix product whose tiles have this many output channels, however few there are. Where it
// has a direct kernel instead, as for depthwise convolutions, that makes the same loads as a stencil.
constexpr double kTileChannels = 32;

// Whether one thread can take all the channels. It then does the work that they share only once.
bool isFew(const Index& channels) {
  return channels.isConstant() && channels.constant() <= kLongestUnrolledReduction;
}

}  // namespace

bool isWorthAStencil(const ConvolutionSizes& sizes) {
  // Neighbouring threads would load weights that lie a whole window apart.
  if (sizes.has_channels_innermost && !isFew(sizes.groups * sizes.outputs)) {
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
