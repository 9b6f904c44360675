#include <gtest/gtest.h>

#include <cstdlib>

#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

// Tests run strictly, with the emulator on, its memory kept from the host and its kernels checked by NVRTC, unless
// the environment says otherwise.
class TestEnvironment : public testing::Environment {
  void SetUp() override {
    setenv("TSFUSER_STRICT", "1", /*replace=*/0);
    setenv("TSFUSER_EMULATE", "1", /*replace=*/0);
    setenv("TSFUSER_EMULATOR", "separate_memory,nvrtc", /*replace=*/0);
    reloadOptions();
  }
};

const testing::Environment* const environment = testing::AddGlobalTestEnvironment(new TestEnvironment);

}  // namespace
}  // namespace tsfuser
