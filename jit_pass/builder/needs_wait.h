#pragma once

#include "fuser/error.h"

namespace tsfuser {

// The refusal of an op whose sizes depend on a tensor's values, so that the host must wait for the device. Such an op
// ends one group and starts the next, and that is no failure to fuse.
class NeedsWait : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

constexpr const char* kWaitsForMask = "the host must wait for the number of elements that its mask picks";

}  // namespace tsfuser
