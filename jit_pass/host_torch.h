#pragma once

namespace tsfuser {

// Whether the process has the release of libtorch that tsfuser was built for. TorchScript's classes change between
// releases, so tsfuser stays off with any other. The first call then names both releases on stderr.
bool hostHasOwnTorch();

// Calls `add`, which adds to TorchScript's registries, only in that release. Returns whether it did.
inline bool registerInOwnTorch(void (*add)()) {
  if (hostHasOwnTorch()) {
    add();
  }
  return hostHasOwnTorch();
}

}  // namespace tsfuser
