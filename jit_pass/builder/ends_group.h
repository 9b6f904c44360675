#pragma once

#include "fuser/error.h"

namespace tsfuser {

// The refusal of an op that is meant to end one group and start the next, and so counts as no fallback. One example is
// an op whose sizes depend on a tensor's values, for which the host must wait for the device.
class EndsGroup : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

constexpr const char* kWaitsForMask = "the host must wait for the number of elements that its mask picks";

}  // namespace tsfuser
