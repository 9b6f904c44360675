#pragma once

#include <gtest/gtest.h>

#include <string>

#include "kernel_cache/emulator/emulator.h"

namespace tsfuser {

// Runs each test on the device that its parameter names: the emulator, in either order of threads, or the GPU.
class OnEachDevice : public testing::TestWithParam<std::string> {
 protected:
  // `emulated` gives the options other than the order and the size. Skips the test if it needs a GPU and has none.
  void openDevice(EmulatorOptions emulated) {
    emulated.tiny = false;
    emulated.reverse = isReversed();
    device_ = GetParam() == "cuda" ? deviceFor(c10::kCUDA) : &emulator(emulated);
    if (device_ == nullptr) {
      GTEST_SKIP() << "no GPU";
    }
  }
  static bool isReversed() { return GetParam() == "reversed"; }

  Device* device_ = nullptr;
};

#define TSFUSER_ON_EACH_DEVICE(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("emulator", "reversed", "cuda"), \
                           [](const auto& info) { return info.param; })

}  // namespace tsfuser
