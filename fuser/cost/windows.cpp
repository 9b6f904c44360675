#include "fuser/cost/windows.h"

#include "fuser/cost/cost_model.h"

namespace tsfuser::cost {
namespace {

// Each term of a stencil loads an element and a weight, and has a multiply-add.
constexpr double kTermInstructions = 2 * kLoadInstructions + 1;
// A library convolves as a matrix product whose tiles have this many output channels, however few there are. Where it
// has a direct kernel instead, as for depthwise convolutions, that makes the same loads as a stencil.
constexpr double kTileChannels = 32;
// One thread can take this many channels, and then does the work that they share only once.
constexpr int64_t kFewChannels = kLongestUnrolledReduction;

}  // namespace

bool isWorthAStencil(const ConvolutionSizes& sizes) {
  // Neighbouring threads would load weights that lie a whole window apart.
  if (sizes.has_channels_innermost && sizes.groups * sizes.outputs > kFewChannels) {
    return false;
  }
  return sizes.inputs * sizes.taps <= kMostWindowTerms &&
         static_cast<double>(sizes.outputs) * kTermInstructions <= kTileChannels;
}

// A library's thread finds its place once, and then walks over the channels.
bool isWorthGathering(const Index& channels) {
  return channels.isConstant() && channels.constant() <= kFewChannels;
}

}  // namespace tsfuser::cost
