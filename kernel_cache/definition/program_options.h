#pragma once

namespace tsfuser {

class Device;

// The settings of a Program, which hold for each of its builds.
struct ProgramOptions {
  // Whether what the build function throws is passed on to the caller. Otherwise the call is refused.
  bool rethrow = false;
  // Whether arguments that need gradients are taken. The caller then sees to the gradients.
  bool takes_gradients = false;
  // Whether every size above 1 is a symbol from the start.
  bool symbolic_sizes = false;
  // Runs the kernels over tensors on its torch device, in place of the usual one.
  Device* device = nullptr;
};

}  // namespace tsfuser
